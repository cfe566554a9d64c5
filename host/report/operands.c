#include "host/report/operands.h"

#include "base/text.h"
#include "host/profile/data.h"
#include "host/profile/row_table.h"

struct instruction {
	uint64_t object, address;
	uint64_t samples;
	const struct operand *commonest;
};

struct operand {
	const struct instruction *instruction;
	const char *name;
	uint64_t samples;
};

struct operands {
	const struct recording *recording;
	struct row_table *instructions, *names;
	GStringChunk *texts;
};

static void count(void *context, const struct sample_row *sample)
{
	struct operands *operands = context;
	const struct recording *recording = operands->recording;
	const struct stack_node *leaf = recording_frame(recording, sample->stack);
	g_autofree char *name = NULL;
	struct instruction *instruction;
	struct operand *operand;

	if (sample->event >= recording->facts->event_count ||
	    !(recording_event(recording, sample->event)->traits & TRAIT_MODELLED) ||
	    !(name = data_member_name(recording_fields(recording, sample).bytes)))
		return;
	instruction =
		row_table_get(operands->instructions,
			      &(struct instruction){ leaf->object, .address = leaf->address });
	instruction->samples++;
	if (g_str_has_prefix(name, "0x"))
		return;
	/* The offset in a page changes from one round of a loop to the next. */
	if (*name == '[')
		name[strcspn(name, "+")] = '\0';
	operand = row_table_get(operands->names,
				&(struct operand){ instruction, .name = g_string_chunk_insert_const(
									operands->texts, name) });
	operand->samples++;
	if (!instruction->commonest || operand->samples > instruction->commonest->samples)
		instruction->commonest = operand;
}

static bool has_modelled_event(const struct recording *recording)
{
	for (unsigned i = 0; i < recording->facts->event_count; i++)
		if (recording_event(recording, i)->traits & TRAIT_MODELLED)
			return true;
	return false;
}

struct operands *operands_collect(const struct recording *recording)
{
	struct operands *operands = g_new(struct operands, 1);

	*operands = (struct operands){ recording, ROW_TABLE_NEW(struct instruction, samples),
				       ROW_TABLE_NEW(struct operand, samples),
				       g_string_chunk_new(4 * KIB) };
	if (recording->fields->len > 1 && has_modelled_event(recording))
		recording_read_samples(recording, 0, count, operands, NULL);
	return operands;
}

void operands_free(struct operands *operands)
{
	row_table_free(operands->instructions);
	row_table_free(operands->names);
	g_string_chunk_free(operands->texts);
	g_free(operands);
}

void operands_append(GString *out, struct operands *operands, uint32_t object, uint64_t address)
{
	const struct instruction *instruction = row_table_get(
		operands->instructions, &(struct instruction){ object, .address = address });
	const struct operand *operand = instruction->commonest;

	if (!operand)
		return;
	g_string_append_printf(out, "  ; %s", operand->name);
	if (operand->samples < instruction->samples)
		g_string_append_printf(out, " (~%.0f%%)",
				       text_percent(operand->samples, instruction->samples));
}
