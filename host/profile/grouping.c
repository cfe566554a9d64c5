#include "host/profile/grouping.h"

#include <inttypes.h>

#include "base/error.h"
#include "base/text.h"
#include "host/profile/data.h"
#include "host/profile/estimate.h"

uint32_t grouping_stack_key(const struct recording *recording, const struct sample_row *sample)
{
	if (!sample->stack)
		return sample->state;
	return SAMPLE_STATE_COUNT + 2 * sample->stack + (sample->state == SAMPLE_HALTED);
}

static char *describe_module(const struct grouping_input *input, const struct sample_row *sample,
			     json_object *details)
{
	const char *module = sample_module(input->recording, sample->state, sample->stack);

	json_set_string(details, "module", module);
	return g_strdup(module);
}

static uint32_t task_key(const struct recording *recording, const struct sample_row *sample)
{
	return sample->task ? SAMPLE_STATE_COUNT + sample->task : sample->state;
}

static const char *bucket_without_task(const struct sample_row *sample)
{
	bool has_code = sample->state == SAMPLE_USER || sample->state == SAMPLE_HALTED;

	return sample_bucket(has_code ? SAMPLE_KERNEL : sample->state);
}

static char *describe_task(const struct grouping_input *input, const struct sample_row *sample,
			   json_object *details)
{
	const struct task *task = recording_task(input->recording, sample->task);

	if (!task)
		return g_strdup(bucket_without_task(sample));
	json_set_string(details, "comm", task->name);
	json_set_number(details, "pid", task->pid);
	json_set_number(details, "tid", task->tid);
	return g_strdup_printf("%s %u/%u", task->name, task->pid, task->tid);
}

static char *describe_comm(const struct grouping_input *input, const struct sample_row *sample,
			   json_object *details)
{
	const struct task *task = recording_task(input->recording, sample->task);

	json_set_string(details, "comm", task ? task->name : NULL);
	return g_strdup(task ? task->name : bucket_without_task(sample));
}

static char *describe_function(const struct grouping_input *input, const struct sample_row *sample,
			       json_object *details)
{
	json_set_string(details, "function", input->function->name);
	if (!json_get(details, "/module"))
		json_set_string(details, "module", input->function->module);
	return g_strdup(input->function->name);
}

static uint32_t vcpu_key(const struct recording *recording, const struct sample_row *sample)
{
	return sample->vcpu;
}

static char *describe_vcpu(const struct grouping_input *input, const struct sample_row *sample,
			   json_object *details)
{
	json_set_number(details, "vcpu", sample->vcpu);
	return g_strdup_printf("%u", sample->vcpu);
}

static uint32_t context_key(const struct recording *recording, const struct sample_row *sample)
{
	return sample->context ? SAMPLE_STATE_COUNT + sample->context : sample->state;
}

static char *describe_context(const struct grouping_input *input, const struct sample_row *sample,
			      json_object *details)
{
	return g_strdup(sample->context ? sample_context_name(sample->context) :
					  bucket_without_task(sample));
}

static uint32_t phase_key(const struct recording *recording, const struct sample_row *sample)
{
	return recording_phase_number(recording, sample->time_ns);
}

static char *describe_phase(const struct grouping_input *input, const struct sample_row *sample,
			    json_object *details)
{
	const struct phase *phase = recording_phase(input->recording, sample->time_ns);

	return g_strdup(phase ? phase->name : "[none]");
}

static uint32_t fields_key(const struct recording *recording, const struct sample_row *sample)
{
	return sample->fields;
}

static char *describe_fields(const struct grouping_input *input, const struct sample_row *sample,
			     json_object *details)
{
	struct cursor fields = recording_fields(input->recording, sample);
	GString *name = g_string_new(sample->fields ? NULL : "[none]");

	for (struct value value; value_next(&fields, &value); value_format(name, &value))
		g_string_append_printf(name, "%s%s=", name->len ? " " : "", value.name);
	return g_string_free(name, false);
}

static char *describe_field(const struct grouping_input *input, const struct sample_row *sample,
			    json_object *details)
{
	GString *name = g_string_new("[none]");
	struct value value;

	if (value_find(recording_fields(input->recording, sample).bytes, input->field, &value))
		value_format(g_string_truncate(name, 0), &value);
	return g_string_free(name, false);
}

static char *describe_type(const struct grouping_input *input, const struct sample_row *sample,
			   json_object *details)
{
	return data_type_name(recording_fields(input->recording, sample).bytes) ?:
										  g_strdup("[none]");
}

static char *describe_member(const struct grouping_input *input, const struct sample_row *sample,
			     json_object *details)
{
	return data_member_name(recording_fields(input->recording, sample).bytes) ?:
		       g_strdup("[none]");
}

/* Adds the lines of @place to @details, innermost first, and returns how many there are. */
static unsigned add_source(const struct grouping_input *input, const struct place *place,
			   struct source_frame frames[SOURCE_MAX_INLINED], json_object *details)
{
	unsigned count = sources_lookup(input->sources, place, frames);
	json_object *list = count ? json_add_array(details, "source") : NULL;

	for (unsigned i = 0; i < count; i++) {
		json_object *frame = json_append_object(list);

		json_set_string(frame, "function",
				frames[i].function ?:
					symtab_function_name(place->code->symtab, place->function));
		json_set_string(frame, "file", frames[i].file);
		json_set_number(frame, "line", (uint64_t)frames[i].line);
	}
	return count;
}

static char *describe_line(const struct grouping_input *input, const struct sample_row *sample,
			   json_object *details)
{
	struct place place = recording_place(input->recording, sample->stack);
	struct source_frame frames[SOURCE_MAX_INLINED];
	g_autofree char *location = NULL;
	const char *function = recording_frame_name(input->recording, sample->stack);
	unsigned count;

	if (!place.function || sample->state == SAMPLE_HALTED)
		return g_strdup(sample_bucket(sample->state));
	json_set_string(details, "function", function);
	json_set_string(details, "module", place.code->name);
	count = add_source(input, &place, frames, details);
	location = count ? sources_location(&frames[0]) : g_strdup("[no line]");
	if (count > 1)
		return g_strdup_printf("%s  %s, inlined in %s", location, frames[0].function ?: "?",
				       function);
	return g_strdup_printf("%s  %s", location, function);
}

static char *describe_address(const struct grouping_input *input, const struct sample_row *sample,
			      json_object *details)
{
	struct place place = recording_place(input->recording, sample->stack);
	g_autofree char *address = g_strdup_printf("0x%" PRIx64, place.address);
	struct source_frame frames[SOURCE_MAX_INLINED];
	g_autofree char *place_name = NULL;
	const char *function = recording_frame_name(input->recording, sample->stack);

	if (!sample->stack || sample->state == SAMPLE_HALTED)
		return g_strdup(sample_bucket(sample->state));
	json_set_string(details, "address", address);
	json_set_string(details, "module",
			sample_module(input->recording, sample->state, sample->stack));
	if (!place.code)
		return g_steal_pointer(&address);
	place_name = place.code->kind == CODE_KERNEL ?
			     g_strdup(address) :
			     g_strconcat(place.code->name, "+", address, NULL);
	if (!place.function)
		return g_steal_pointer(&place_name);
	json_set_string(details, "function", function);
	if (input->sources)
		add_source(input, &place, frames, details);
	return g_strdup_printf("%s  %s+0x%" PRIx64, place_name, function,
			       place.address - MIN(place.address, place.function->address));
}

/* As a key, a function is never an inlined one, so its cost is known as well as a module's. */
static const struct grouping groupings[] = {
	{ "function", grouping_stack_key, describe_function, .figures = ESTIMATE_MODULES,
	  .by_function = true },
	{ "module", grouping_stack_key, describe_module, .figures = ESTIMATE_MODULES },
	{ "task", task_key, describe_task, .figures = ESTIMATE_CONTEXTS },
	{ "comm", task_key, describe_comm, .figures = ESTIMATE_CONTEXTS },
	{ "vcpu", vcpu_key, describe_vcpu, .figures = ESTIMATE_CONTEXTS },
	{ "line", grouping_stack_key, describe_line, .figures = ESTIMATE_LINES,
	  .needs_sources = true },
	{ "context", context_key, describe_context, .figures = ESTIMATE_CONTEXTS },
	{ "phase", phase_key, describe_phase, .figures = ESTIMATE_MODULES },
	{ "address", grouping_stack_key, describe_address, .figures = ESTIMATE_INSTRUCTIONS },
	{ "fields", fields_key, describe_fields, .figures = ESTIMATE_FIELDS },
	{ "type", fields_key, describe_type, .figures = ESTIMATE_FIELDS, .needs_data = true },
	{ "member", fields_key, describe_member, .figures = ESTIMATE_FIELDS, .needs_data = true },
};

/* Like the rows above, it lasts as long as the program. */
static const struct grouping *by_field(const char *name)
{
	static GSList *made;
	struct grouping *grouping = g_new(struct grouping, 1);

	name = g_intern_string(name);
	*grouping = (struct grouping){ name, fields_key, describe_field, ESTIMATE_FIELDS,
				       .field = strchr(name, ':') + 1 };
	made = g_slist_prepend(made, grouping);
	return grouping;
}

static const struct {
	const char *perfs, *ours;
} synonyms[] = {
	{ "sym", "function" }, { "symbol", "function" }, { "dso", "module" },	{ "pid", "task" },
	{ "tid", "task" },     { "cpu", "vcpu" },	 { "srcline", "line" },
};

static const struct grouping *find(const char *name, GError **error)
{
	if (g_str_has_prefix(name, "field:"))
		return by_field(name);
	for (size_t i = 0; i < G_N_ELEMENTS(synonyms); i++)
		if (strcmp(name, synonyms[i].perfs) == 0)
			name = synonyms[i].ours;
	for (size_t i = 0; i < G_N_ELEMENTS(groupings); i++)
		if (strcmp(name, groupings[i].name) == 0)
			return &groupings[i];
	return fail_null(
		error,
		"cannot sort by '%s'%s\nUse function, module, task, comm, vcpu, line, context, "
		"phase, address, type, member, fields or field:NAME.",
		name, strchr(name, ',') ? ": a screen takes one key" : "");
}

bool grouping_find(const char *name, const struct grouping **grouping, GError **error)
{
	const struct grouping *found = find(name, error);

	/* By function alone, the profile's own table says more. */
	*grouping = found == groupings ? NULL : found;
	return found;
}

bool grouping_find_list(const char *names, struct grouping_list *list,
			const struct grouping **grouping, GError **error)
{
	g_auto(GStrv) words = g_strsplit(names, ",", -1);

	if (g_strv_length(words) < 2)
		return grouping_find(names, grouping, error);
	if (g_strv_length(words) > GROUPING_MAX_PARTS)
		return fail(error, "cannot sort by more than %d keys", GROUPING_MAX_PARTS);
	*list = (struct grouping_list){ .whole = { .name = list->name, .parts = list->parts } };
	for (size_t i = 0; words[i]; i++) {
		list->parts[i] = find(words[i], error);
		if (!list->parts[i])
			return false;
		if (list->parts[i]->field && list->whole.field)
			return fail(error,
				    "cannot sort by two fields\nUse 'fields', which has all.");
		list->whole.field = list->whole.field ?: list->parts[i]->field;
		list->whole.figures |= list->parts[i]->figures;
		list->whole.by_function |= list->parts[i]->by_function;
		list->whole.needs_data |= list->parts[i]->needs_data;
		list->whole.needs_sources |= list->parts[i]->needs_sources;
		g_strlcat(list->name, i ? "," : "", sizeof(list->name));
		g_strlcat(list->name, list->parts[i]->name, sizeof(list->name));
	}
	*grouping = &list->whole;
	return true;
}

const struct grouping *grouping_part(const struct grouping *grouping, unsigned index)
{
	if (grouping->parts)
		return grouping->parts[index];
	return index ? NULL : grouping;
}

char **grouping_describe(const struct grouping *grouping, const struct grouping_input *input,
			 const struct sample_row *sample, json_object *details)
{
	char **names = g_new0(char *, GROUPING_MAX_PARTS + 1);

	for (unsigned i = 0; grouping_part(grouping, i); i++) {
		g_autofree char *name =
			grouping_part(grouping, i)->describe(input, sample, details);

		names[i] = text_escape(name);
	}
	return names;
}
