#include "host/profile/grouping.h"

#include <inttypes.h>

#include "x86/error.h"

uint32_t grouping_stack_key(const struct recording *recording, const struct sample *sample)
{
	if (!sample->stack)
		return sample->state;
	return SAMPLE_STATE_COUNT + 2 * sample->stack + (sample->state == SAMPLE_HALTED);
}

static char *describe_module(const struct grouping_input *input, const struct sample *sample,
			     json_object *details)
{
	return g_strdup(sample_module(input->recording, sample->state, sample->stack));
}

static uint32_t task_key(const struct recording *recording, const struct sample *sample)
{
	return sample->task ? SAMPLE_STATE_COUNT + sample->task : sample->state;
}

static const char *bucket_without_task(const struct sample *sample)
{
	return sample_bucket(sample->state <= SAMPLE_HALTED ? SAMPLE_KERNEL : sample->state);
}

static char *describe_task(const struct grouping_input *input, const struct sample *sample,
			   json_object *details)
{
	const struct task *task = recording_task(input->recording, sample->task);

	if (!task)
		return g_strdup(bucket_without_task(sample));
	info_set_string(details, "comm", task->name);
	info_set_number(details, "pid", task->pid);
	info_set_number(details, "tid", task->tid);
	return g_strdup_printf("%s %u/%u", task->name, task->pid, task->tid);
}

static uint32_t vcpu_key(const struct recording *recording, const struct sample *sample)
{
	return sample->vcpu;
}

static char *describe_vcpu(const struct grouping_input *input, const struct sample *sample,
			   json_object *details)
{
	info_set_number(details, "vcpu", sample->vcpu);
	return g_strdup_printf("%u", sample->vcpu);
}

static uint32_t context_key(const struct recording *recording, const struct sample *sample)
{
	return sample->context ? SAMPLE_STATE_COUNT + sample->context : sample->state;
}

static char *describe_context(const struct grouping_input *input, const struct sample *sample,
			      json_object *details)
{
	return g_strdup(sample->context ? sample_context_name(sample->context) :
					  bucket_without_task(sample));
}

static uint32_t phase_key(const struct recording *recording, const struct sample *sample)
{
	const struct phase *phase = recording_phase(recording, sample->time_ns);

	return phase ? (uint32_t)(phase - (const struct phase *)recording->phases->data) + 1 : 0;
}

static char *describe_phase(const struct grouping_input *input, const struct sample *sample,
			    json_object *details)
{
	const struct phase *phase = recording_phase(input->recording, sample->time_ns);

	return g_strdup(phase ? phase->name : "[none]");
}

static uint32_t fields_key(const struct recording *recording, const struct sample *sample)
{
	return sample->details;
}

static char *describe_fields(const struct grouping_input *input, const struct sample *sample,
			     json_object *details)
{
	return g_strchomp(g_strdelimit(
		g_strdup(sample->details ? input->recording->details->pdata[sample->details] :
					   "[none]"),
		"\t", ' '));
}

/* Adds the lines of @place to @details, innermost first, and returns how many there are. */
static unsigned add_source(const struct grouping_input *input, const struct place *place,
			   struct source_frame frames[SOURCE_MAX_INLINED], json_object *details)
{
	unsigned count = sources_lookup(input->sources, place, frames);
	json_object *list = count ? info_add_array(details, "source") : NULL;

	for (unsigned i = 0; i < count; i++) {
		json_object *frame = info_append_object(list);

		info_set_string(frame, "function",
				frames[i].function ?:
					symtab_function_name(place->code->symtab, place->function));
		info_set_string(frame, "file", frames[i].file);
		info_set_number(frame, "line", (uint64_t)frames[i].line);
	}
	return count;
}

static char *describe_line(const struct grouping_input *input, const struct sample *sample,
			   json_object *details)
{
	struct place place = recording_place(input->recording, sample->stack);
	struct source_frame frames[SOURCE_MAX_INLINED];
	g_autofree char *location = NULL;
	const char *function;
	unsigned count;

	if (!place.function || sample->state == SAMPLE_HALTED)
		return g_strdup(sample_bucket(sample->state));
	function = symtab_function_name(place.code->symtab, place.function);
	info_set_string(details, "function", function);
	info_set_string(details, "module", place.code->name);
	count = add_source(input, &place, frames, details);
	location = count ? sources_location(&frames[0]) : g_strdup("[no line]");
	if (count > 1)
		return g_strdup_printf("%s  %s, inlined in %s", location, frames[0].function ?: "?",
				       function);
	return g_strdup_printf("%s  %s", location, function);
}

static char *describe_address(const struct grouping_input *input, const struct sample *sample,
			      json_object *details)
{
	struct place place = recording_place(input->recording, sample->stack);
	g_autofree char *address = g_strdup_printf("0x%" PRIx64, place.address);
	struct source_frame frames[SOURCE_MAX_INLINED];
	g_autofree char *place_name = NULL;
	const char *function;

	if (!sample->stack || sample->state == SAMPLE_HALTED)
		return g_strdup(sample_bucket(sample->state));
	info_set_string(details, "address", address);
	info_set_string(details, "module",
			sample_module(input->recording, sample->state, sample->stack));
	if (!place.code)
		return g_steal_pointer(&address);
	place_name = place.code->kind == CODE_KERNEL ?
			     g_strdup(address) :
			     g_strconcat(place.code->name, "+", address, NULL);
	if (!place.function)
		return g_steal_pointer(&place_name);
	function = symtab_function_name(place.code->symtab, place.function);
	info_set_string(details, "function", function);
	if (input->sources)
		add_source(input, &place, frames, details);
	return g_strdup_printf("%s  %s+0x%" PRIx64, place_name, function,
			       place.address - MIN(place.address, place.function->address));
}

static const struct grouping groupings[] = {
	{ "module", grouping_stack_key, describe_module, false },
	{ "task", task_key, describe_task, false },
	{ "vcpu", vcpu_key, describe_vcpu, false },
	{ "line", grouping_stack_key, describe_line, true },
	{ "context", context_key, describe_context, false },
	{ "phase", phase_key, describe_phase, false },
	{ "address", grouping_stack_key, describe_address, false },
	{ "fields", fields_key, describe_fields, false },
};

bool grouping_find(const char *name, const struct grouping **grouping, GError **error)
{
	*grouping = NULL;
	for (size_t i = 0; i < G_N_ELEMENTS(groupings); i++)
		if (strcmp(name, groupings[i].name) == 0)
			*grouping = &groupings[i];
	return *grouping || strcmp(name, "function") == 0 ||
	       fail(error,
		    "cannot sort by '%s'\nUse function, module, task, vcpu, line, context, phase, "
		    "address or fields.",
		    name);
}
