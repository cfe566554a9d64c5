#include "host/sample/writer.h"

#include "base/error.h"
#include "host/sample/encoder.h"
#include "host/sample/sampler_private.h"

#define DRAIN_INTERVAL_US 50000
#define BUSY_DRAIN_INTERVAL_US 1000
#define FLUSH_INTERVAL_NS (500 * NS_PER_MS)

struct writer {
	char *path;
	int fd;
	struct sampler *sampler;
	const struct pauses *pauses;
	GThread *thread;
	_Atomic uint64_t samples;
	atomic_bool saw_user_mode;
	atomic_bool failed;

	GMutex lock; /* guards all below */
	GCond wake;
	bool stopping;
	struct encoder *encoder;
	json_object *last_status;
	GPtrArray *objects; /* all so far, since each file needs them; NULL if there is one file */
	char *phase;
	struct {
		uint64_t losses[LOSS_COUNT];
		struct pauses pauses;
	} earlier; /* in the files before this one */
	union {
		enum record_kind kind;
		struct packed_sample sample;
		struct code_record code;
		uint8_t bytes[RING_MAX_RECORD];
	} record;
};

static void write_facts(struct writer *writer, const struct run_facts *facts)
{
	g_autoptr(json_object) json = facts_write(facts);

	encoder_write_info(writer->encoder, json);
}

/* What changes as the run goes on, so that a file that is cut off still tells its losses. */
static void write_status(struct writer *writer)
{
	const struct pauses *pauses = writer->pauses, *earlier = &writer->earlier.pauses;
	const struct code *core = writer->sampler->codemap.core;
	struct run_facts status = {
		.slide = core ? core->region.bias : 0,
		.has_slide = core,
		.has_losses = true,
		.has_pauses = pauses,
	};
	g_autoptr(json_object) json = NULL;

	for (enum loss loss = 0; loss < LOSS_COUNT; loss++)
		status.losses[loss] =
			sampler_losses(writer->sampler, loss) - writer->earlier.losses[loss];
	if (pauses)
		status.pauses = (struct pause_facts){
			.count = pauses->count - earlier->count,
			.total_ns = pauses->total_ns - earlier->total_ns,
			.longest_ns = pauses->longest_ns,
			.watched_ns = pauses->watched_ns - earlier->watched_ns,
		};
	if (sampler_knows_tasks(writer->sampler))
		status.task_source = writer->sampler->layout->source;
	json = facts_write(&status);
	if (json_object_equal(json, writer->last_status))
		return;
	json_object_put(writer->last_status);
	writer->last_status = json_object_get(json);
	encoder_write_info(writer->encoder, json);
}

/* Code is announced before any sample names it, so by now all that the samples name is queued. */
static void write_pending(struct writer *writer, bool is_last)
{
	g_autoptr(GArray) maps = jit_read_maps(writer->sampler->codemap.jit, is_last);
	struct code *code;

	while ((code = g_async_queue_try_pop(writer->sampler->codemap.announced))) {
		encoder_write_object(writer->encoder, code);
		if (writer->objects)
			g_ptr_array_add(writer->objects, code_ref(code));
		code_unref(code);
	}
	for (guint i = 0; i < maps->len; i++)
		encoder_write_perf_map(writer->encoder, &g_array_index(maps, struct jit_lines, i));
	write_status(writer);
	encoder_flush(writer->encoder);
	writer->failed = encoder_errno(writer->encoder);
}

static void take_record(struct writer *writer, size_t size)
{
	struct packed_sample *sample = &writer->record.sample;
	const struct code_record *code = &writer->record.code;

	if (writer->record.kind == RECORD_CODE) {
		encoder_add_code(
			writer->encoder, code,
			(struct bytes){ (const uint8_t *)(code + 1), size - sizeof(*code) });
		return;
	}
	if (sample->fields_size)
		sample->row.fields = encoder_add_fields(
			writer->encoder,
			(struct bytes){ (const uint8_t *)(sample->frames + sample->depth),
					sample->fields_size });
	encoder_add_sample(writer->encoder, &sample->row, sample->has_task ? &sample->task : NULL,
			   sample->frames, sample->depth);
	writer->samples++;
	if (sample->row.state == SAMPLE_USER)
		writer->saw_user_mode = true;
}

/* Returns whether a ring was filling fast. An exact event would wait for room in it. */
static bool drain(struct writer *writer)
{
	bool is_busy = false;

	for (unsigned vcpu = 0; vcpu <= writer->sampler->config.vcpus; vcpu++) {
		struct ring *ring = sampler_ring(sampler_vcpu(writer->sampler, vcpu));
		size_t size, done = 0;

		/* One ring's worth at most, so that a fast vCPU cannot starve the others. */
		for (; done < ring->size && (size = ring_pop(ring, &writer->record));
		     done += size) {
			take_record(writer, size);
			if (encoder_is_full(writer->encoder))
				write_pending(writer, false);
		}
		is_busy |= done >= ring->size / 16;
	}
	return is_busy;
}

static void *run(void *argument)
{
	struct writer *writer = argument;
	LOCKED(&writer->lock);
	uint64_t flushed_ns = clock_now_ns();
	gint64 pause_us = DRAIN_INTERVAL_US;

	while (!writer->stopping) {
		g_cond_wait_until(&writer->wake, &writer->lock, g_get_monotonic_time() + pause_us);
		pause_us = drain(writer) ? BUSY_DRAIN_INTERVAL_US : DRAIN_INTERVAL_US;
		if (clock_now_ns() - flushed_ns >= FLUSH_INTERVAL_NS) {
			write_pending(writer, false);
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
	json_object_put(writer->last_status);
	g_clear_pointer(&writer->objects, g_ptr_array_unref);
	g_free(writer->phase);
	g_free(writer->path);
	g_free(writer);
	return !failure;
}

struct writer *writer_start(int fd, const char *path, struct sampler *sampler,
			    const struct pauses *pauses, const struct run_facts *facts,
			    bool switches, GError **error)
{
	struct writer *writer = g_new0(struct writer, 1);

	writer->path = g_strdup(path);
	writer->fd = fd;
	writer->sampler = sampler;
	writer->pauses = pauses;
	writer->objects =
		switches ? g_ptr_array_new_with_free_func((GDestroyNotify)code_unref) : NULL;
	writer->encoder = encoder_new(fd);
	write_facts(writer, facts);
	write_pending(writer, false);
	if (writer->failed) {
		close_writer(writer, error);
		return NULL;
	}
	writer->thread = g_thread_new("writer", run, writer);
	return writer;
}

static void end_file(struct writer *writer, const struct run_facts *facts)
{
	drain(writer);
	write_pending(writer, true);
	write_facts(writer, facts);
	encoder_write_end(writer->encoder);
}

void writer_switch(struct writer *writer, const struct run_facts *end,
		   const struct run_facts *facts, int (*next_file)(void *context), void *context)
{
	LOCKED(&writer->lock);
	struct sampler *sampler = writer->sampler;
	const struct pauses *pauses = writer->pauses;
	struct guest_time time = sampler_now(sampler);

	end_file(writer, end);
	writer->failed = encoder_errno(writer->encoder);
	if (encoder_errno(writer->encoder))
		return;
	encoder_free(writer->encoder);
	fd_close(&writer->fd);
	writer->fd = next_file(context);
	writer->encoder = encoder_new(writer->fd);

	/* A file says nothing of those before it, and needs nothing from them. */
	for (enum loss loss = 0; loss < LOSS_COUNT; loss++)
		writer->earlier.losses[loss] = sampler_losses(sampler, loss);
	if (pauses)
		writer->earlier.pauses = (struct pauses){ .count = pauses->count,
							  .total_ns = pauses->total_ns,
							  .watched_ns = pauses->watched_ns };
	g_clear_pointer(&writer->last_status, json_object_put);
	codemap_forget_captured(&sampler->codemap);
	jit_rewind(sampler->codemap.jit);
	sampler->file_number++;
	write_facts(writer, facts);
	for (guint i = 0; i < writer->objects->len; i++)
		encoder_write_object(writer->encoder, writer->objects->pdata[i]);
	encoder_write_mark(writer->encoder, time, MARK_START, NULL);
	if (writer->phase)
		encoder_write_mark(writer->encoder, (struct guest_time){ 0 }, MARK_PHASE,
				   writer->phase);
	write_pending(writer, false);
}

bool writer_finish(struct writer *writer, const struct run_facts *facts, GError **error)
{
	g_mutex_lock(&writer->lock);
	writer->stopping = true;
	g_cond_signal(&writer->wake);
	g_mutex_unlock(&writer->lock);
	g_thread_join(writer->thread);

	end_file(writer, facts);
	return close_writer(writer, error);
}

void writer_mark(struct writer *writer, enum mark_kind kind, const char *name)
{
	LOCKED(&writer->lock);

	if (kind == MARK_PHASE) {
		g_free(writer->phase);
		writer->phase = g_strdup(name);
	}
	encoder_write_mark(writer->encoder, sampler_now(writer->sampler), kind, name);
}

void writer_flush(struct writer *writer)
{
	LOCKED(&writer->lock);

	drain(writer);
	write_pending(writer, false);
}

uint64_t writer_samples(const struct writer *writer)
{
	return writer->samples;
}

bool writer_saw_user_mode(const struct writer *writer)
{
	return writer->saw_user_mode;
}

bool writer_has_failed(const struct writer *writer)
{
	return writer->failed;
}
