#include "host/export/classic/tprof.h"

#include "base/error.h"
#include "base/text.h"
#include "host/export/classic/hits.h"

#define MAX_CPU 65535
#define UNUSED_FLAGS 0x00fffffe

struct reader {
	const struct recording *recording;
	const uint64_t *biases; /* by object */
	tprof_visitor *visit;
	void *context;
};

static void convert(void *context, const struct sample_row *sample)
{
	const struct reader *reader = context;
	const struct task *task = recording_task(reader->recording, sample->task);
	struct place place = recording_place(reader->recording, sample->stack);
	const struct tprof_record record = {
		.pid = task ? task->pid : 0,
		.lwp = task ? task->tid : 0,
		.cpu = sample->vcpu,
		.flags = (uint32_t)sample->event << TPROF_COUNTER_SHIFT |
			 (sample->state == SAMPLE_USER ? 0 : TPROF_KERNEL),
		.pc = place.address +
		      reader->biases[recording_frame(reader->recording, sample->stack)->object],
	};

	if (sample->state == SAMPLE_KERNEL || sample->state == SAMPLE_USER)
		reader->visit(reader->context, &record, &place, sample->period);
}

bool tprof_read_recordings(const struct export_job *job, tprof_visitor *visit, void *context,
			   GError **error)
{
	for (guint i = 0; i < job->recordings->len; i++) {
		const struct recording *recording = job->recordings->pdata[i];
		g_autofree uint64_t *biases = g_new0(uint64_t, recording->objects->len);

		/* Outside the kernel an address is an offset. Recorded code has the base. */
		for (guint j = 0; j < recording->functions->len; j++) {
			const struct function_bytes *bytes = recording->functions->pdata[j];

			if (((const struct code *)recording->objects->pdata[bytes->object])->kind !=
			    CODE_KERNEL)
				biases[bytes->object] = bytes->gva - bytes->address;
		}
		if (!selection_read(&job->options->selection, recording, convert,
				    &(struct reader){ recording, biases, visit, context }, error))
			return false;
	}
	return true;
}

bool tprof_read_file(struct bytes file, const struct code *kernel, tprof_visitor *visit,
		     void *context, GPtrArray *notices, GError **error)
{
	struct tprof_record record;

	for (size_t at = 0; file.size - at >= sizeof(record); at += sizeof(record)) {
		struct place place = { 0 };

		memcpy(&record, file.data + at, sizeof(record));
		if (record.cpu > MAX_CPU || (record.flags & UNUSED_FLAGS))
			return fail(error,
				    "it is neither a recording nor a tprof.out of a 64-bit "
				    "machine: see byte %zu",
				    at);
		if (kernel && (record.flags & TPROF_KERNEL))
			place = place_in(kernel, record.pc);
		visit(context, &record, &place, 1);
	}
	if (file.size < sizeof(record))
		return fail(error, "it has no samples");
	if (file.size % sizeof(record))
		text_add(notices, "the file is cut off in its last sample");
	return true;
}

struct writer {
	GString *out;
	struct resampler *resampler;
};

static void write_record(void *context, const struct tprof_record *record,
			 const struct place *place, uint64_t weight)
{
	const struct writer *writer = context;

	for (uint64_t ticks =
		     resampler_ticks(writer->resampler, (uintptr_t)place->function, weight);
	     ticks; ticks--)
		g_string_append_len(writer->out, (const char *)record, sizeof(*record));
}

bool export_tprof(const struct export_job *job, GError **error)
{
	OWNED(resampler) resampler = resampler_new(job);

	if (!tprof_read_recordings(job, write_record, &(struct writer){ job->out, resampler },
				   error))
		return false;
	hits_note_missing(
		job, resampler->period, job->out->len / sizeof(struct tprof_record),
		"tprof.out has no place for idle and other time outside the guest's code");
	return true;
}
