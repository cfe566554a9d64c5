/*
 * The text of 'perf script'. The Firefox Profiler, and stackcollapse-perf.pl in all but its later
 * versions, count records and ignore their periods. So every record has the same period.
 */
#include <inttypes.h>

#include "base/clock.h"
#include "base/error.h"
#include "base/text.h"
#include "host/export/interchange/stacks.h"
#include "host/export/resample.h"

/* Readers tell threads by id, so each bucket gets one from above Linux's PID_MAX_LIMIT. */
#define BUCKET_TID (5U * 1000 * 1000)

struct writer {
	const struct export_job *job;
	GError *failure;
	uint64_t records_left;
	struct stacks *stacks;
	struct resampler *resampler;
	char *ending;	/* of a record's first line: the period and the event */
	GArray *frames; /* by site: its line */
	GArray *paths;	/* by site: its line, and those of its callers */

	guint recording_index;
	GArray *threads;   /* by bucket, and then by task: how a record begins */
	GArray *last_ns;   /* by vCPU: when its previous sample was */
	uint64_t start_ns; /* recordings follow each other */
	uint64_t end_ns;
};

/*
 * The format has no quotes. Its readers split names at spaces, ';' and "->", cut them at '(',
 * skip lines that begin with '#', and can hand a module's name to a shell.
 */
static void append_name(GString *out, const char *name)
{
	g_autofree char *safe = text_escape(name);

	for (const char *c = safe; *c; c++) {
		if (g_ascii_isalnum(*c) || (uint8_t)*c >= 0x80 || strchr("_.-+/:[]@=,\\", *c))
			g_string_append_c(out, *c);
		else
			g_string_append_printf(out, "\\x%02x", (unsigned)*c);
	}
}

/* Readers colour a frame as the kernel's by "kallsyms" or ".ko". */
static void append_module(GString *out, const struct code *code)
{
	if (!code)
		g_string_append(out, "[unknown]");
	else if (code->kind == CODE_MODULE || code->kind == CODE_USER)
		append_name(out, code->name);
	else
		g_string_append(out, "[kernel.kallsyms]");
	if (code && code->kind == CODE_MODULE)
		g_string_append(out, ".ko");
}

static const char *frame_of(struct writer *writer, uint32_t index)
{
	const struct site *site = stacks_site(writer->stacks, index);
	char **frame = array_slot(writer->frames, index);
	g_autoptr(GString) line = NULL;

	if (*frame)
		return *frame;
	line = g_string_new(NULL);
	g_string_printf(line, "\t%" PRIx64 " ", site->place.address);
	append_name(line, *site->function->name ? site->function->name : "[unknown]");
	/* Readers strip one offset, which must not be that of a name such as "ext4+0x1c". */
	if (strstr(site->function->name, "+0x"))
		g_string_append(line, "+0x0");
	g_string_append(line, " (");
	append_module(line, site->place.code);
	g_string_append(line, ")\n");
	return *frame = stacks_keep(writer->stacks, line);
}

static const char *path_of(struct writer *writer, uint32_t innermost)
{
	char **path = array_slot(writer->paths, innermost);
	g_autoptr(GString) text = NULL;

	if (*path)
		return *path;
	text = g_string_new(writer->ending);
	for (uint32_t site = innermost; site; site = stacks_site(writer->stacks, site)->caller)
		g_string_append(text, frame_of(writer, site));
	return *path = stacks_keep(writer->stacks, g_string_append_c(text, '\n'));
}

static const char *thread_of(struct writer *writer, const struct sample_row *sample)
{
	const struct task *task = recording_task(writer->stacks->recording, sample->task);
	char **thread = array_slot(writer->threads,
				   task ? SAMPLE_STATE_COUNT + sample->task : sample->state);
	uint32_t made_up = BUCKET_TID + sample->state;
	const char *name = task ? task->name : sample_bucket(sample->state);
	g_autoptr(GString) text = NULL;

	if (*thread)
		return *thread;
	text = g_string_new(NULL);
	append_name(text, *name ? name : "[unnamed]");
	g_string_append_printf(text, " %5u/%-5u ", task ? task->pid : made_up,
			       task ? task->tid : made_up);
	return *thread = stacks_keep(writer->stacks, text);
}

static void append_record(struct writer *writer, const struct sample_row *sample, uint32_t site,
			  uint64_t time_ns)
{
	char when[48];

	g_snprintf(when, sizeof(when), "[%03u] %" PRIu64 ".%06" PRIu64 ":", sample->vcpu,
		   time_ns / NS_PER_S, time_ns % NS_PER_S / NS_PER_US);
	g_string_append(writer->job->out, thread_of(writer, sample));
	g_string_append(writer->job->out, when);
	g_string_append(writer->job->out, path_of(writer, site));
	/* Periods whose sum has overflowed would give records without end. */
	if (!writer->records_left--)
		(void)fail(&writer->failure, "the periods of the samples add up to more than 64 "
					     "bits\nThe recording is damaged: make it again.");
	export_drain(writer->job, &writer->failure);
}

static void add_sample(void *context, const struct sample_row *sample, uint32_t site)
{
	struct writer *writer = context;
	const struct stacks *stacks = writer->stacks;
	uint64_t ticks = resampler_ticks(writer->resampler, stacks_site(stacks, site)->function->id,
					 sample->period);
	uint64_t time_ns = recording_time(stacks->recording, sample->time_ns);
	uint64_t *last_ns, span_ns;

	if (writer->recording_index != stacks->recording_index) {
		writer->recording_index = stacks->recording_index;
		writer->start_ns = writer->end_ns;
		g_array_set_size(writer->threads, 0);
		g_array_set_size(writer->last_ns, 0);
	}
	last_ns = array_slot(writer->last_ns, sample->vcpu);
	/* A sample stands for what came before it, so its records are spread over that. */
	span_ns = time_ns - MIN(time_ns, *last_ns);
	if (writer->job->profile->event->weighs_time)
		span_ns = MIN(span_ns, sample->period);
	for (uint64_t left = ticks; left-- > 0 && !writer->failure;)
		append_record(writer, sample, site,
			      writer->start_ns + time_ns - span_ns / ticks * left);
	*last_ns = time_ns;
	writer->end_ns = MAX(writer->end_ns, writer->start_ns + time_ns);
}

/* The Firefox Profiler knows the format by the first line. */
static void append_header(const struct export_job *job)
{
	g_autofree char *text = g_strconcat(job->header, job->notes, NULL);
	g_auto(GStrv) lines = g_strsplit(g_strchomp(text), "\n", -1);

	g_string_append(job->out, "# ========\n");
	for (char **line = lines; *line; line++)
		g_string_append_printf(job->out, "# tprof-vm: %s\n", *line);
	g_string_append(job->out, "# ========\n#\n");
}

bool export_perf_script(const struct export_job *job, GError **error)
{
	OWNED(stacks) stacks = stacks_new();
	g_autoptr(GString) ending = g_string_new(NULL);
	g_autoptr(GArray) frames = array_new(char *);
	g_autoptr(GArray) paths = array_new(char *);
	g_autoptr(GArray) threads = array_new(char *);
	g_autoptr(GArray) last_ns = g_array_new(false, true, sizeof(uint64_t));
	OWNED(resampler) resampler = resampler_new(job);
	struct writer writer = {
		.job = job,
		.records_left =
			job->profile->all.weight / resampler->period + job->profile->functions->len,
		.stacks = stacks,
		.resampler = resampler,
		.frames = frames,
		.paths = paths,
		.threads = threads,
		.last_ns = last_ns,
	};
	g_autoptr(GError) failure = NULL;
	bool read;

	g_string_printf(ending, " %" PRIu64 " ", resampler->period);
	append_name(ending, job->profile->event->used);
	writer.ending = g_string_append(ending, ":\n")->str;
	append_header(job);
	read = stacks_read(stacks, job, job->options->inlined, add_sample, &writer, error);
	failure = writer.failure;
	return read && (!failure || fail(error, "%s", failure->message));
}
