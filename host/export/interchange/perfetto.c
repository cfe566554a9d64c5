/*
 * The JSON of the Trace Event Format, which Perfetto opens: all events on one timeline. The vCPUs
 * are the threads of one made-up process, and show which task each ran.
 */
#include <inttypes.h>

#include "base/clock.h"
#include "base/error.h"
#include "base/text.h"
#include "host/export/export.h"
#include "host/profile/durations.h"

/* Above Linux's PID_MAX_LIMIT. */
#define VCPUS_PID (5U * 1000 * 1000)
#define MAX_DEPTH 256
#define SWITCH "sched:sched_switch"

struct thread {
	uint32_t pid, tid;
};

struct vcpu {
	struct task task; /* that it runs */
	bool known;
	uint64_t since_ns;
};

/* A thread's calls of a graph that have ended, by depth. */
struct nest {
	uint64_t first_start_ns[MAX_DEPTH + 2]; /* since their caller began; 0 for none */
	uint64_t last_end_ns[MAX_DEPTH + 1];
};

struct writer {
	const struct export_job *job;
	const struct recording *recording;
	GError *failure;
	GHashTable *named; /* the last task that each thread was named after, by tid */
	GHashTable *nests; /* by tid */
	GArray *vcpus;
	int switches; /* the event that the vCPUs' tracks come from, or -1 */
	uint64_t records, spans, end_ns;
};

static void emit(struct writer *writer, json_object *record)
{
	GString *out = writer->job->out;

	g_string_append(out, writer->records++ ? ",\n" : "\n");
	g_string_append(out, json_object_to_json_string_ext(record, JSON_C_TO_STRING_PLAIN));
	json_object_put(record);
	export_drain(writer->job, &writer->failure);
}

static void set_time(json_object *record, const char *key, uint64_t ns)
{
	char text[32];

	g_snprintf(text, sizeof(text), "%" PRIu64 ".%03" PRIu64, ns / NS_PER_US, ns % NS_PER_US);
	json_object_object_add(record, key, json_object_new_double_s((double)ns / NS_PER_US, text));
}

static json_object *record_new(const char *phase, const char *category, const char *name,
			       struct thread thread, uint64_t time_ns)
{
	json_object *record = json_object_new_object();

	json_set_string(record, "ph", phase);
	json_set_string(record, "cat", category);
	json_set_escaped(record, "name", name);
	json_set_number(record, "pid", thread.pid);
	json_set_number(record, "tid", thread.tid);
	set_time(record, "ts", time_ns);
	return record;
}

static void emit_name(struct writer *writer, const char *kind, struct thread thread,
		      const char *name)
{
	json_object *record = record_new("M", "__metadata", kind, thread, 0);

	json_set_escaped(json_add_object(record, "args"), "name", name);
	emit(writer, record);
}

static struct thread thread_of_vcpu(struct writer *writer, unsigned vcpu)
{
	struct thread thread = { VCPUS_PID, VCPUS_PID + 1 + vcpu };
	char name[16];

	g_snprintf(name, sizeof(name), "vCPU %u", vcpu);
	if (g_hash_table_add(writer->named, GUINT_TO_POINTER(thread.tid)))
		emit_name(writer, "thread_name", thread, name);
	return thread;
}

/* The idle tasks of all vCPUs have one id, so theirs go to the vCPU. */
static struct thread thread_of(struct writer *writer, const struct sample_row *sample)
{
	const struct task *task = recording_task(writer->recording, sample->task);
	struct thread thread;

	if (!task || !task->tid || task->tid >= VCPUS_PID)
		return thread_of_vcpu(writer, sample->vcpu);
	thread = (struct thread){ task->pid, task->tid };
	if (g_hash_table_lookup(writer->named, GUINT_TO_POINTER(task->tid)) == task)
		return thread;
	g_hash_table_insert(writer->named, GUINT_TO_POINTER(task->tid), (void *)task);
	emit_name(writer, "thread_name", thread, task->name);
	if (task->pid == task->tid)
		emit_name(writer, "process_name", thread, task->name);
	return thread;
}

static void add_field(json_object *args, const struct value *value)
{
	g_autofree char *name = text_escape(value->name);
	g_autoptr(GString) text = g_string_new(NULL);

	value_format(text, value);
	/* Readers keep a number in a double. */
	if (value->type == VALUE_SIGNED ?
		    value->number + (1ULL << 53) < 1ULL << 54 :
		    value->type == VALUE_UNSIGNED && value->number < 1ULL << 53)
		json_object_object_add(args, name, json_object_new_int64((int64_t)value->number));
	else
		json_set_string(args, name, text->str);
}

static void add_details(json_object *record, const struct recording *recording,
			const struct sample_row *sample)
{
	struct cursor fields = recording_fields(recording, sample);
	json_object *args = json_add_object(record, "args");
	json_object *values = sample->fields ? json_add_object(args, "fields") : NULL;
	g_autoptr(GString) stack = g_string_new(NULL);

	for (struct value value; value_next(&fields, &value);)
		add_field(values, &value);
	for (uint32_t frame = sample->stack; frame;
	     frame = recording_frame(recording, frame)->caller)
		g_string_append_printf(stack, "%s%s", stack->len ? " < " : "",
				       recording_frame_name(recording, frame));
	json_set_escaped(args, "stack", stack->str);
	json_set_number(args, "vcpu", sample->vcpu);
	json_set_number(args, "weight", sample->period);
}

static void end_turn(struct writer *writer, unsigned index, uint64_t time_ns)
{
	const struct vcpu *vcpu = array_slot(writer->vcpus, index);
	json_object *record;

	if (!vcpu->known || !vcpu->task.tid || time_ns < vcpu->since_ns)
		return;
	record = record_new("X", "switch", vcpu->task.name, thread_of_vcpu(writer, index),
			    vcpu->since_ns);
	set_time(record, "dur", time_ns - vcpu->since_ns);
	json_set_number(json_add_object(record, "args"), "tid", vcpu->task.tid);
	emit(writer, record);
}

/*
 * A hit of sched_switch names the next task in its fields. A context-switches hit is taken in it.
 */
static void add_switch(struct writer *writer, const struct sample_row *sample, const char *name,
		       uint64_t time_ns)
{
	struct bytes fields = recording_fields(writer->recording, sample).bytes;
	const struct task *task = recording_task(writer->recording, sample->task);
	struct vcpu next = { .known = task, .since_ns = time_ns };
	struct value tid, comm;

	if (strcmp(name, SWITCH) == 0) {
		next.known = value_find(fields, "next_pid", &tid) &&
			     value_find(fields, "next_comm", &comm);
		next.task.tid = (uint32_t)tid.number;
		g_strlcpy(next.task.name, next.known ? comm.text : "", sizeof(next.task.name));
	} else if (sample->fields) {
		return;
	} else if (task) {
		next.task = *task;
	}
	end_turn(writer, sample->vcpu, time_ns);
	g_array_index(writer->vcpus, struct vcpu, sample->vcpu) = next;
}

/* Spans of several events can overlap in one task, which the format allows only if asynchronous. */
static void add_span(struct writer *writer, const struct sample_row *sample, const char *category,
		     const char *name, uint64_t time_ns)
{
	struct thread thread = thread_of(writer, sample);
	json_object *ends[] = {
		record_new("b", category, name, thread, time_ns - MIN(time_ns, sample->period)),
		record_new("e", category, name, thread, time_ns),
	};
	char id[24];

	g_snprintf(id, sizeof(id), "0x%" PRIx64, ++writer->spans);
	add_details(ends[0], writer->recording, sample);
	for (size_t i = 0; i < G_N_ELEMENTS(ends); i++) {
		json_set_string(json_add_object(ends[i], "id2"), "local", id);
		emit(writer, ends[i]);
	}
}

/*
 * A duration lacks the cost of the probes, so a call is drawn longer if its callees need that.
 * Perfetto nests only a slice that starts after its caller's.
 */
static uint64_t nest_call(struct nest *nest, unsigned depth, uint64_t start_ns, uint64_t end_ns)
{
	if (nest->first_start_ns[depth + 1])
		start_ns = MIN(start_ns, nest->first_start_ns[depth + 1] - 1);
	for (unsigned outer = 1; outer <= depth; outer++)
		start_ns = MAX(start_ns, MIN(nest->last_end_ns[outer] + depth - outer, end_ns));
	nest->first_start_ns[depth + 1] = 0;
	nest->first_start_ns[depth] = nest->first_start_ns[depth] ?: start_ns;
	nest->last_end_ns[depth] = end_ns;
	return start_ns;
}

static void add_nested(struct writer *writer, const struct sample_row *sample, const char *name,
		       uint64_t time_ns)
{
	uint64_t depth = duration_field(writer->recording, sample, FIELD_GRAPH_DEPTH), start_ns;
	struct thread thread = thread_of(writer, sample);
	void *key = GUINT_TO_POINTER(thread.tid);
	struct nest *nest = g_hash_table_lookup(writer->nests, key);
	json_object *record;

	if (!nest)
		g_hash_table_insert(writer->nests, key, nest = g_new0(struct nest, 1));
	start_ns = nest_call(nest, CLAMP(depth, 1, MAX_DEPTH),
			     time_ns - MIN(time_ns, sample->period), time_ns);
	record = record_new("X", "call", name, thread, start_ns);
	set_time(record, "dur", time_ns - start_ns);
	add_details(record, writer->recording, sample);
	emit(writer, record);
	if (depth <= 1)
		g_hash_table_remove(writer->nests, key);
}

static void add_sample(void *context, const struct sample_row *sample)
{
	struct writer *writer = context;
	const struct recording *recording = writer->recording;
	const char *name = recording_event(recording, sample->event)->used;
	uint64_t time_ns = recording_time(recording, sample->time_ns);
	unsigned traits = recording_event(recording, sample->event)->traits;
	const char *category = traits & TRAIT_ENTRIES ? "call" :
			       traits & TRAIT_HITS    ? "hit" :
							"sample";
	struct value tracepoint;
	json_object *record;

	if (writer->failure || sample->state == SAMPLE_STEAL)
		return;
	writer->end_ns = MAX(writer->end_ns, time_ns);
	if (value_find(recording_fields(recording, sample).bytes, VALUE_TRACEPOINT, &tracepoint))
		name = tracepoint.text;
	if (sample->event == writer->switches)
		add_switch(writer, sample, name, time_ns);
	if (traits & TRAIT_WAITS)
		return add_span(writer, sample, "wait", name, time_ns);
	if ((traits & (TRAIT_ENTRIES | TRAIT_DURATIONS)) || !(traits & TRAIT_HITS))
		name = sample->stack ? recording_frame_name(recording, sample->stack) :
				       sample_bucket(sample->state);
	if (traits & TRAIT_GRAPH)
		return add_nested(writer, sample, name, time_ns);
	if (traits & TRAIT_DURATIONS)
		return add_span(writer, sample, "call", name, time_ns);
	record = record_new("I", category, name, thread_of(writer, sample), time_ns);
	json_set_string(record, "s", "t");
	add_details(record, recording, sample);
	json_set_escaped(json_get(record, "/args"), "event",
			 recording_event(recording, sample->event)->used);
	emit(writer, record);
}

/* With switches left out, a task would seem to run for longer than it did. */
static int find_switches(const struct recording *recording, const struct selection *selection)
{
	int found = -1;

	if (selection->tasks || selection->modules || selection->contexts || selection->filter ||
	    selection->weight || selection->phases || *recording->facts->filter)
		return -1;
	for (unsigned i = 0; i < recording->facts->event_count; i++) {
		const struct event_facts *event = recording_event(recording, i);

		if (event->period > 1)
			continue;
		if (g_pattern_match_simple(event->used, SWITCH))
			return (int)i;
		if (strcmp(event->used, "context-switches") == 0)
			found = (int)i;
	}
	return found;
}

bool export_perfetto(const struct export_job *job, GError **error)
{
	g_autoptr(GHashTable) named = g_hash_table_new(NULL, NULL);
	g_autoptr(GHashTable) nests = g_hash_table_new_full(NULL, NULL, NULL, g_free);
	g_autoptr(GArray) vcpus = g_array_new(false, true, sizeof(struct vcpu));
	struct writer writer = { job, job->recordings->pdata[0], .named = named, .nests = nests,
				 .vcpus = vcpus };
	struct selection selection = job->options->selection;
	unsigned event = SELECTION_ALL_EVENTS;
	g_autoptr(GError) failure = NULL;
	bool read;

	if (job->recordings->len > 1)
		return fail(error, "a timeline is of one recording\nName one.");
	if (selection.event && !selection_find_event(&selection, writer.recording, &event, error))
		return false;
	selection.whole_calls = true;
	writer.switches = find_switches(writer.recording, &selection);
	g_string_append(job->out, "{\"displayTimeUnit\":\"ns\",\"traceEvents\":[");
	emit_name(&writer, "process_name", (struct thread){ VCPUS_PID, VCPUS_PID }, "vCPUs");
	read = selection_read_from(&selection, writer.recording, event, 0, add_sample, &writer,
				   NULL, error);
	for (guint i = 0; i < vcpus->len; i++)
		end_turn(&writer, i, writer.end_ns);
	g_string_append(job->out, "\n]}\n");
	if (!vcpus->len)
		text_add(job->notices, "the timeline does not show which task each vCPU ran\nThat "
				       "needs every hit of -e " SWITCH ", with no filter.");
	failure = writer.failure;
	return read && (!failure || fail(error, "%s", failure->message));
}
