#include "host/target/tcg_model/data_fields.h"

#include "host/profile/data.h"

static const struct data_fields own_fields = { DATA_ADDRESS, DATA_MEMBER, DATA_OFFSET },
				other_fields = { DATA_OTHER DATA_ADDRESS, DATA_OTHER DATA_MEMBER,
						 DATA_OTHER DATA_OFFSET };

static void add_text(struct values *fields, const char *name, const char *text)
{
	values_add(fields, (struct value){ name, VALUE_TEXT, 0, text });
}

static void add_number(struct values *fields, const char *name, uint64_t number)
{
	values_add(fields, (struct value){ name, VALUE_UNSIGNED, number, NULL });
}

/* Code in user space may be another process's, so it gets no name. */
static const char *function_at(struct sampler_vcpu *vcpu, uint64_t gva)
{
	struct mapped_function at;

	if (!gva_is_kernel(gva))
		return "[user]";
	at = codemap_find_function(&vcpu->view, gva);
	return at.function ? symtab_function_name(at.code->symtab, at.function) : "[unknown]";
}

static void add_transfer(struct values *fields, struct data_names *names, struct sampler_vcpu *vcpu,
			 const struct data_name *own, const struct transfer *transfer)
{
	static const char *const kinds[] = {
		[SHARING_UNKNOWN] = "unknown",
		[SHARING_TRUE] = DATA_TRUE,
		[SHARING_FALSE] = DATA_FALSE,
	};
	const struct line_use *other = &transfer->other;
	struct data_name name;

	add_number(fields, DATA_SIZE, transfer->own.size);
	add_text(fields, DATA_ACCESS, transfer->own.writes ? DATA_WRITE : DATA_READ);
	add_number(fields, DATA_CYCLES, transfer->cycles);
	add_text(fields, DATA_FROM, transfer->is_far ? DATA_FAR : DATA_NEAR);
	add_text(fields, DATA_SHARING, kinds[transfer->kind % G_N_ELEMENTS(kinds)]);
	if (!other->size)
		return;
	data_names_find_beside(names, vcpu, align_down(own->gva, LINE_SIZE) + other->offset, own,
			       &name);
	data_name_add_fields(&name, other->size, &other_fields, fields);
	add_number(fields, DATA_OTHER DATA_SIZE, other->size);
	add_text(fields, DATA_OTHER DATA_ACCESS, other->writes ? DATA_WRITE : DATA_READ);
	add_text(fields, DATA_OTHER_FUNCTION, function_at(vcpu, other->ip));
}

void data_fields_add(struct sample *sample, struct data_names *names, struct sampler_vcpu *vcpu,
		     const struct tcg_stop *stop, enum model_count count)
{
	const struct data_witness witness = { .vcpu = vcpu, .stack = &sample->stack };
	bool is_transfer = count == MODEL_LINE_TRANSFERS;
	struct data_name name;

	data_names_find(names, &witness, is_transfer ? stop->transfer.gva : stop->data_gva, &name);
	data_name_add_fields(&name, is_transfer ? stop->transfer.own.size : 1, &own_fields,
			     &sample->fields);
	if (is_transfer)
		add_transfer(&sample->fields, names, vcpu, &name, &stop->transfer);
}
