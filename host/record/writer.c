#include "host/record/writer.h"

#include "host/profile/clock.h"
#include "host/record/encoder.h"
#include "x86/error.h"

#define DRAIN_INTERVAL_US 50000
#define FLUSH_INTERVAL_NS (500 * NS_PER_MS)

struct writer {
	char *path;
	int fd;
	struct sampler *sampler;
	GThread *thread;
	_Atomic uint64_t samples;
	atomic_bool failed;

	GMutex lock; /* guards all below */
	GCond wake;
	bool stopping;
	struct encoder *encoder;
	char *last_status;
	union {
		enum record_kind kind;
		struct sample_record sample;
		struct code_record code;
		uint8_t bytes[RING_MAX_RECORD];
	} record;
};

static void add_pauses(json_object *object, const struct pauses *pauses)
{
	info_set_number(object, "count", pauses->count);
	info_set_number(object, "total_ns", pauses->total_ns);
	info_set_number(object, "longest_ns", pauses->longest_ns);
	info_set_number(object, "watched_ns", pauses->watched_ns);
}

/* What changes as the run goes on, so that a file that is cut off still tells its losses. */
static void write_status(struct writer *writer)
{
	g_autoptr(json_object) status = json_object_new_object();
	json_object *losses = info_add_object(status, "losses");
	const struct code *core = writer->sampler->codemap.core;
	const char *text;

	for (enum loss loss = 0; loss < LOSS_COUNT; loss++)
		info_set_number(losses, loss_name(loss), sampler_losses(writer->sampler, loss));
	if (writer->sampler->pauses)
		add_pauses(info_add_object(status, "pauses"), writer->sampler->pauses);
	if (core)
		info_set_number(status, "slide", core->region.bias);
	if (sampler_knows_tasks(writer->sampler))
		info_set_string(status, "task_source", writer->sampler->layout->source);
	text = json_object_to_json_string(status);
	if (g_strcmp0(text, writer->last_status) == 0)
		return;
	g_free(writer->last_status);
	writer->last_status = g_strdup(text);
	encoder_write_info(writer->encoder, status);
}

/* Code is announced before any sample names it, so by now all that the samples name is queued. */
static void flush(struct writer *writer)
{
	struct code *code;

	while ((code = g_async_queue_try_pop(writer->sampler->codemap.announced))) {
		encoder_write_object(writer->encoder, code);
		code_unref(code);
	}
	write_status(writer);
	encoder_flush(writer->encoder);
	writer->failed = encoder_errno(writer->encoder);
}

static void take_record(struct writer *writer, size_t size)
{
	struct sample_record *sample = &writer->record.sample;
	const char *details = (const char *)(sample + 1);
	const struct code_record *code = &writer->record.code;

	if (writer->record.kind == RECORD_CODE) {
		encoder_add_code(
			writer->encoder, code,
			(struct bytes){ (const uint8_t *)(code + 1), size - sizeof(*code) });
		return;
	}
	if (sample->details_size)
		sample->sample.details = encoder_add_details(writer->encoder, details);
	encoder_add_sample(writer->encoder, sample,
			   (const struct frame *)(details + sample->details_size),
			   (size - sizeof(*sample) - sample->details_size) / sizeof(struct frame));
	writer->samples++;
}

static void drain(struct writer *writer)
{
	for (unsigned vcpu = 0; vcpu < writer->sampler->vcpu_count; vcpu++) {
		struct ring *ring = &writer->sampler->vcpus[vcpu]->ring;
		size_t size;

		/* One ring's worth at most, so that a fast vCPU cannot starve the others. */
		for (size_t done = 0; done < ring->size && (size = ring_pop(ring, &writer->record));
		     done += size) {
			take_record(writer, size);
			if (encoder_is_full(writer->encoder))
				flush(writer);
		}
	}
}

static void *run(void *argument)
{
	struct writer *writer = argument;
	LOCKED(&writer->lock);
	uint64_t flushed_ns = clock_now_ns();

	while (!writer->stopping) {
		g_cond_wait_until(&writer->wake, &writer->lock,
				  g_get_monotonic_time() + DRAIN_INTERVAL_US);
		drain(writer);
		if (clock_now_ns() - flushed_ns >= FLUSH_INTERVAL_NS) {
			flush(writer);
			flushed_ns = clock_now_ns();
		}
	}
	return NULL;
}

static bool close_writer(struct writer *writer, GError **error)
{
	int failure = encoder_errno(writer->encoder);

	if (failure)
		(void)fail(error,
			   "cannot write the recording to '%s': %s\n"
			   "What was written before that can still be read.",
			   writer->path, g_strerror(failure));
	encoder_free(writer->encoder);
	fd_close(&writer->fd);
	g_free(writer->last_status);
	g_free(writer->path);
	g_free(writer);
	return !failure;
}

struct writer *writer_start(int fd, const char *path, struct sampler *sampler, json_object *info,
			    GError **error)
{
	struct writer *writer = g_new0(struct writer, 1);

	writer->path = g_strdup(path);
	writer->fd = fd;
	writer->sampler = sampler;
	writer->encoder = encoder_new(fd);
	encoder_write_info(writer->encoder, info);
	flush(writer);
	if (writer->failed) {
		close_writer(writer, error);
		return NULL;
	}
	writer->thread = g_thread_new("writer", run, writer);
	return writer;
}

bool writer_finish(struct writer *writer, json_object *info, GError **error)
{
	g_mutex_lock(&writer->lock);
	writer->stopping = true;
	g_cond_signal(&writer->wake);
	g_mutex_unlock(&writer->lock);
	g_thread_join(writer->thread);

	drain(writer);
	flush(writer);
	encoder_write_info(writer->encoder, info);
	encoder_write_end(writer->encoder);
	return close_writer(writer, error);
}

void writer_mark(struct writer *writer, enum mark_kind kind, const char *name)
{
	LOCKED(&writer->lock);

	encoder_write_mark(writer->encoder, clock_now_ns() - writer->sampler->epoch_ns, kind, name);
}

void writer_flush(struct writer *writer)
{
	LOCKED(&writer->lock);

	drain(writer);
	flush(writer);
}

uint64_t writer_samples(const struct writer *writer)
{
	return writer->samples;
}

bool writer_has_failed(const struct writer *writer)
{
	return writer->failed;
}
