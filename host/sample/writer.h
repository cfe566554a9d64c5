/* The thread that empties the rings into the recording, and writes it out twice a second. */
#pragma once

#include "host/profile/facts.h"
#include "host/sample/pauses.h"
#include "host/sample/sampler.h"

struct writer;

/*
 * Takes @fd over, and writes @facts and the kernel's symbols. @path is for messages. With @switches
 * it keeps what writer_switch() needs. @pauses may be NULL.
 */
struct writer *writer_start(int fd, const char *path, struct sampler *sampler,
			    const struct pauses *pauses, const struct run_facts *facts,
			    bool switches, GError **error);

/* Call it once no more samples are taken. Adds @facts, ends the file, and frees @writer. */
bool writer_finish(struct writer *writer, const struct run_facts *facts, GError **error);

/*
 * Adds @end and ends the file. Then it goes on in the one that @next_file returns, which it
 * takes over, and begins with @facts. If that is -1, the writer has failed.
 */
void writer_switch(struct writer *writer, const struct run_facts *end,
		   const struct run_facts *facts, int (*next_file)(void *context), void *context);

void writer_mark(struct writer *writer, enum mark_kind kind, const char *name);

/* Returns once the samples taken so far are in the file. */
void writer_flush(struct writer *writer);

uint64_t writer_samples(const struct writer *writer);
bool writer_saw_user_mode(const struct writer *writer);
bool writer_has_failed(const struct writer *writer);
