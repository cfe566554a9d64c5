/* Writes the recording that a JSON text on standard input describes; see synthetic.py. */
#include <fcntl.h>
#include <stdio.h>

#include "host/sample/encoder.h"
#include "host/sample/output.h"
#include "symbols/debug/debug_keeper.h"

static uint64_t number_at(json_object *list, size_t index)
{
	return json_object_get_uint64(json_object_array_get_idx(list, index));
}

static const char *string_at(json_object *list, size_t index)
{
	return json_object_get_string(json_object_array_get_idx(list, index));
}

/* Each is an address, and the bytes in base 64. */
static void add_code(struct encoder *encoder, json_object *object, uint32_t id)
{
	for (size_t i = 0; i < json_get_length(object, "/code"); i++) {
		json_object *row = json_object_array_get_idx(json_get(object, "/code"), i);
		const struct code_record record = { .object = id,
						    .address = number_at(row, 0),
						    .gva = number_at(row, 0) };
		gsize size;
		g_autofree uint8_t *data = g_base64_decode(string_at(row, 1), &size);

		encoder_add_code(encoder, &record, (struct bytes){ data, size });
	}
}

static bool count_down(void *left)
{
	return --*(int64_t *)left < 0;
}

/* As a run does, but it is cancelled after so many @steps. */
static void keep(struct code *code, int64_t steps)
{
	struct debug_keeper *keeper =
		debug_keeper_start(g_new0(char *, 1), (struct cancel){ count_down, &steps });

	debug_keeper_add(keeper, code);
	debug_keeper_finish(keeper);
}

static void write_object(struct encoder *encoder, json_object *object, uint32_t id,
			 int64_t keeper_steps)
{
	json_object *symbols = json_get(object, "/symbols");
	struct symtab *symtab = symtab_new();
	OWNED(code) code = NULL;

	symtab_add_text(symtab, json_get_number(object, "/start"), json_get_number(object, "/end"));
	for (size_t i = 0; i < json_object_array_length(symbols); i++) {
		json_object *row = json_object_array_get_idx(symbols, i);

		symtab_add(symtab, number_at(row, 0), 0, string_at(row, 1)[0], string_at(row, 2));
	}
	symtab_finish(symtab);
	code = code_new((enum code_kind)json_get_number(object, "/kind"),
			json_get_string(object, "/name"), symtab);
	code->region.object = id;
	if (json_get(object, "/path")) {
		g_free(code->build_id);
		code->build_id = g_strdup(json_get_string(object, "/build_id"));
		code->path = g_strdup(json_get_string(object, "/path"));
		code_note_file(code);
		keep(code, keeper_steps);
	}
	encoder_write_object(encoder, code);
	add_code(encoder, object, id);
}

struct drawn {
	struct sample_row row;
	struct task task;
	bool has_task;
	size_t depth;
	struct frame *frames;
};

static struct drawn parse_sample(json_object *object)
{
	json_object *frames = json_get(object, "/frames");
	struct drawn drawn = {
		.depth = json_object_array_length(frames),
		.has_task = json_get(object, "/task"),
		.task = { (uint32_t)json_get_number(object, "/pid"), (uint32_t)json_get_number(object, "/tid"), "" },
		.row = {
			.period = json_get_number(object, "/period"),
			.instructions = json_get_number(object, "/instructions"),
			.vcpu = (uint16_t)json_get_number(object, "/vcpu"),
			.event = (uint8_t)json_get_number(object, "/event"),
			.state = (uint8_t)json_get_number(object, "/state"),
			.flags = (uint8_t)json_get_number(object, "/flags"),
			.context = CONTEXT_TASK,
			.user_stop = (uint8_t)json_get_number(object, "/user_stop"),
			.stop = json_object_array_length(frames) ? UNWIND_END_OF_STACK : UNWIND_NONE,
		},
	};

	if (json_get_number(object, "/truncated"))
		drawn.row.stop = UNWIND_NO_RULE;
	g_strlcpy(drawn.task.name, json_get_string(object, "/task"), TASK_NAME_SIZE);
	drawn.frames = g_new(struct frame, drawn.depth);
	for (size_t i = 0; i < drawn.depth; i++) {
		json_object *row = json_object_array_get_idx(frames, i);

		drawn.frames[i] = (struct frame){ number_at(row, 0), (uint32_t)number_at(row, 1),
						  (uint32_t)number_at(row, 2) };
	}
	return drawn;
}

static void write_samples(struct encoder *encoder, json_object *root)
{
	size_t count = json_get_length(root, "/samples"), total = json_get_length(root, "/order");
	g_autofree struct drawn *samples = g_new0(struct drawn, count);
	json_object *order = json_get(root, "/order");
	uint64_t step_ns = json_get_number(root, "/step_ns"),
		 start_ns = json_get_number(root, "/start_ns");

	for (size_t i = 0; i < count; i++)
		samples[i] = parse_sample(json_object_array_get_idx(json_get(root, "/samples"), i));
	for (size_t i = 0; count && i < total; i++) {
		struct drawn *drawn = &samples[number_at(order, i) % count];

		drawn->row.time_ns = start_ns + i * step_ns;
		encoder_add_sample(encoder, &drawn->row, drawn->has_task ? &drawn->task : NULL,
				   drawn->frames, drawn->depth);
		if (encoder_is_full(encoder))
			encoder_flush(encoder);
	}
	encoder_flush(encoder);
	for (size_t i = 0; i < count; i++)
		g_free(samples[i].frames);
}

int main(int argc, char **argv)
{
	g_autoptr(json_object) root = json_object_from_fd(STDIN_FILENO);
	OWNED_FD file = argc == 2 && root ? creat(argv[1], 0600) : -1;
	OWNED_FD fd = file >= 0 ? output_adopt(file, argv[1], NULL) : -1;
	OWNED(encoder) encoder = encoder_new(fd);

	if (fd < 0) {
		fputs("usage: synthesize RECORDING <DESCRIPTION\n", stderr);
		return 2;
	}
	encoder_write_info(encoder, json_get(root, "/info"));
	for (size_t i = 0; i < json_get_length(root, "/objects"); i++)
		write_object(encoder, json_object_array_get_idx(json_get(root, "/objects"), i),
			     (uint32_t)i + 1, (int64_t)json_get_number(root, "/keeper_steps"));
	if (json_get_number(root, "/start_ns"))
		encoder_write_mark(encoder,
				   (struct guest_time){ json_get_number(root, "/start_ns") },
				   MARK_START, NULL);
	for (size_t i = 0; i < json_get_length(root, "/phases"); i++) {
		json_object *phase = json_object_array_get_idx(json_get(root, "/phases"), i);

		encoder_write_mark(encoder,
				   (struct guest_time){ number_at(phase, 0) *
							json_get_number(root, "/step_ns") },
				   MARK_PHASE, string_at(phase, 1));
	}
	write_samples(encoder, root);
	encoder_write_end(encoder);
	return encoder_errno(encoder) != 0;
}
