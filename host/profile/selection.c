#include "host/profile/selection.h"

#include <math.h>

#include "base/clock.h"
#include "base/error.h"
#include "base/number.h"
#include "base/text.h"
#include "host/profile/filter.h"

/* The bits of a context filter: one for each enum task_context, and these. */
enum {
	ONLY_IRQS_OFF = CONTEXT_NMI + 1,
	ONLY_USER,
	ONLY_KERNEL
};

static const char *const context_names[] = { "[unknown]", "task",     "softirq", "hardirq",
					     "nmi",	  "irqs-off", "user",	 "kernel" };

#define MAX_VCPU 0xffff

/* A selection, worked out for one recording. */
struct reader {
	const struct selection *selection;
	const struct recording *recording;
	sample_visitor *visit;
	void *context;
	unsigned event;		   /* or SELECTION_ALL_EVENTS */
	struct tally *passed_over; /* by event; or NULL, and then no steal is set aside */
	unsigned contexts;
	uint64_t from_ns;
	uint64_t to_ns;
	bool *tasks; /* by index; NULL without that filter */
	bool *vcpus;
	struct filter *filter;
};

const char *sample_bucket(enum sample_state state)
{
	static const char *const names[SAMPLE_STATE_COUNT] = {
		"[unknown]", "[user]",	   "[halted]",	     "[idle]",	"[steal]",
		"[vmm]",     "[firmware]", "[decompressor]", "[probe]", "[inner-guest]",
	};

	return names[state];
}

const char *sample_context_name(enum task_context context)
{
	return context_names[context];
}

const char *sample_module(const struct recording *recording, enum sample_state state,
			  uint32_t stack)
{
	const struct code *code =
		recording->objects->pdata[recording_frame(recording, stack)->object];

	return code && state != SAMPLE_HALTED ? code->name : sample_bucket(state);
}

static bool parse_seconds(const char *text, const char *end, uint64_t *ns)
{
	g_autofree char *number = g_strndup(text, (size_t)(end - text));
	double seconds;

	if (text == end)
		return true;
	if (!number_parse(number, NULL, 0, 1e9, &seconds))
		return false;
	*ns = (uint64_t)round(seconds * (double)NS_PER_S);
	return true;
}

static bool parse_time(const char *text, struct reader *reader, GError **error)
{
	const char *separator = text ? strpbrk(text, "-,:") : NULL;

	reader->to_ns = UINT64_MAX;
	if (!text || (separator && parse_seconds(text, separator, &reader->from_ns) &&
		      parse_seconds(separator + 1, text + strlen(text), &reader->to_ns) &&
		      reader->from_ns < reader->to_ns))
		return true;
	return fail(error, "--time '%s' is not a range of seconds\nWrite it as 1.5-3, 2- or -0.5.",
		    text);
}

static bool parse_contexts(char **names, struct reader *reader, GError **error)
{
	for (; names && *names; names++) {
		unsigned bit = CONTEXT_TASK;

		while (bit < G_N_ELEMENTS(context_names) &&
		       g_ascii_strcasecmp(*names, context_names[bit]) != 0)
			bit++;
		if (bit == G_N_ELEMENTS(context_names))
			return fail(error,
				    "unknown context '%s'\nUse task, softirq, hardirq, nmi, "
				    "irqs-off, user or kernel.",
				    *names);
		reader->contexts |= 1U << bit;
	}
	return true;
}

static bool parse_vcpus(char **numbers, struct reader *reader, GError **error)
{
	uint64_t vcpu;

	reader->vcpus = numbers ? g_new0(bool, MAX_VCPU + 1) : NULL;
	for (; numbers && *numbers; numbers++) {
		if (!number_parse_whole(*numbers, 10, 0, MAX_VCPU, &vcpu))
			return fail(error, "--vcpu '%s' is not the number of a vCPU", *numbers);
		reader->vcpus[vcpu] = true;
	}
	return true;
}

static bool parse(const struct selection *selection, struct reader *reader, GError **error)
{
	return parse_time(selection->time, reader, error) &&
	       parse_contexts(selection->contexts, reader, error) &&
	       parse_vcpus(selection->vcpus, reader, error) &&
	       (!selection->filter || (reader->filter = filter_parse(selection->filter, error)));
}

bool selection_check(const struct selection *selection, GError **error)
{
	struct reader reader = { 0 };
	bool valid = parse(selection, &reader, error);

	g_free(reader.vcpus);
	filter_free(reader.filter);
	return valid;
}

bool selection_filters(const struct selection *selection)
{
	return selection->tasks || selection->vcpus || selection->modules || selection->contexts ||
	       selection->phases || selection->time || selection->filter;
}

void selection_describe(const struct selection *selection, GString *out)
{
	const struct {
		const char *option;
		char *const *values;
	} filters[] = {
		{ "task", selection->tasks },
		{ "vcpu", selection->vcpus },
		{ "module", selection->modules },
		{ "context", selection->contexts },
		{ "phase", selection->phases },
		{ "time", (char *[]){ (char *)selection->time, NULL } },
		{ "filter", (char *[]){ (char *)selection->filter, NULL } },
	};

	if (!selection_filters(selection))
		return;
	g_string_append(out, "Filtered by");
	for (size_t i = 0; i < G_N_ELEMENTS(filters); i++)
		for (char *const *value = filters[i].values; value && *value; value++)
			text_append_escaped(out, " --%s %s", filters[i].option, *value);
	g_string_append_c(out, '\n');
}

bool selection_find_event(const struct selection *selection, const struct recording *recording,
			  unsigned *event, GError **error)
{
	const struct run_facts *facts = recording->facts;
	g_autoptr(GString) known = g_string_new(NULL);

	for (*event = 0; *event < facts->event_count; ++*event) {
		const char *name = facts->events[*event].requested;

		if (!selection->event || strcmp(selection->event, name) == 0)
			return true;
		g_string_append_printf(known, "%s%s", *event ? ", " : "", name);
	}
	for (*event = 0; *event < facts->event_count; ++*event)
		if (strcmp(selection->event, facts->events[*event].used) == 0)
			return true;
	return fail(error, "'%s' has no event '%s'\nIt has: %s.", recording->path, selection->event,
		    known->str);
}

bool selection_has_phase(const struct selection *selection, const char *name)
{
	return text_matches_any((const char *const *)selection->phases, name);
}

static bool *match_tasks(const char *const *patterns, const struct recording *recording)
{
	bool *matches = g_new0(bool, recording->tasks->len);

	for (guint i = 1; i < recording->tasks->len; i++) {
		const struct task *task = recording_task(recording, i);
		char pid[16], tid[16];

		g_snprintf(pid, sizeof(pid), "%u", task->pid);
		g_snprintf(tid, sizeof(tid), "%u", task->tid);
		matches[i] = text_matches_any(patterns, task->name) ||
			     g_strv_contains(patterns, pid) || g_strv_contains(patterns, tid);
	}
	return matches;
}

static unsigned contexts_of(const struct sample_row *sample)
{
	return 1U << sample->context |
	       (unsigned)(sample->flags & SAMPLE_IRQS_OFF) << ONLY_IRQS_OFF |
	       (unsigned)(sample->state == SAMPLE_USER) << ONLY_USER |
	       (unsigned)(sample->state == SAMPLE_KERNEL) << ONLY_KERNEL;
}

static bool passes(const struct reader *reader, const struct sample_row *sample)
{
	const struct selection *selection = reader->selection;
	const struct recording *recording = reader->recording;
	uint64_t time_ns = recording_time(recording, sample->time_ns);
	const struct phase *phase =
		selection->phases ? recording_phase(recording, sample->time_ns) : NULL;

	return time_ns >= reader->from_ns && time_ns < reader->to_ns &&
	       (!reader->tasks || reader->tasks[sample->task]) &&
	       (!reader->vcpus || reader->vcpus[sample->vcpu]) &&
	       (!reader->contexts || (reader->contexts & contexts_of(sample))) &&
	       (!selection->phases || (phase && selection_has_phase(selection, phase->name))) &&
	       (!reader->filter ||
		filter_passes(reader->filter, recording_fields(recording, sample).bytes)) &&
	       (!selection->modules ||
		text_matches_any((const char *const *)selection->modules,
				 sample_module(recording, sample->state, sample->stack)));
}

/* Sets the period of @sample to what the selection weighs it by. False if it lacks that field. */
static bool weigh(const struct reader *reader, struct sample_row *sample)
{
	const struct selection *selection = reader->selection;
	struct value value;

	if (!selection->weight) {
		sample->period -=
			selection->whole_calls ? 0 : MIN(sample->period, sample->nested_ns);
		return true;
	}
	if (!value_find(recording_fields(reader->recording, sample).bytes, selection->weight,
			&value))
		return false;
	sample->period *=
		value.type == VALUE_SIGNED && (int64_t)value.number < 0 ? 0 : value.number;
	return true;
}

static void offer(void *context, const struct sample_row *sample)
{
	struct reader *reader = context;
	struct sample_row weighed = *sample;

	if (sample->event >= FORMAT_MAX_EVENTS ||
	    (reader->event != SELECTION_ALL_EVENTS && sample->event != reader->event))
		return;
	if (sample->state == SAMPLE_STEAL && !reader->selection->counts_steal) {
		/* Steal belongs to a whole vCPU, so it is not shown beside a part of its code. */
		if (reader->passed_over && !reader->tasks && !reader->contexts &&
		    !reader->selection->modules && passes(reader, sample))
			reader->visit(reader->context, sample);
		return;
	}
	if (passes(reader, sample) && weigh(reader, &weighed))
		reader->visit(reader->context, &weighed);
	else if (reader->passed_over)
		tally_add(&reader->passed_over[sample->event], (struct tally){ 1, sample->period });
}

bool selection_read_from(const struct selection *selection, const struct recording *recording,
			 unsigned event, guint first_chunk, sample_visitor *visit, void *context,
			 struct tally *passed_over, GError **error)
{
	g_autofree bool *tasks =
		selection->tasks ? match_tasks((const char *const *)selection->tasks, recording) :
				   NULL;
	struct reader reader = { selection, recording,	 visit,		context,
				 event,	    passed_over, .tasks = tasks };
	bool read = parse(selection, &reader, error) &&
		    recording_read_samples(recording, first_chunk, offer, &reader, error);

	g_free(reader.vcpus);
	filter_free(reader.filter);
	return read;
}

bool selection_read(const struct selection *selection, const struct recording *recording,
		    sample_visitor *visit, void *context, GError **error)
{
	unsigned event;

	return selection_find_event(selection, recording, &event, error) &&
	       selection_read_from(selection, recording, event, 0, visit, context, NULL, error);
}
