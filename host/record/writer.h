/* The thread that empties the rings into the recording, and writes it out twice a second. */
#pragma once

#include "host/profile/info.h"
#include "host/record/sampler.h"

struct writer;

/* Takes @fd over, and writes @info and the kernel's symbols. @path is for messages. */
struct writer *writer_start(int fd, const char *path, struct sampler *sampler, json_object *info,
			    GError **error);

/* Call it once no more samples are taken. Adds @info, ends the file, and frees @writer. */
bool writer_finish(struct writer *writer, json_object *info, GError **error);

void writer_mark(struct writer *writer, enum mark_kind kind, const char *name);

/* Returns once the samples taken so far are in the file. */
void writer_flush(struct writer *writer);
uint64_t writer_samples(const struct writer *writer);
bool writer_has_failed(const struct writer *writer);
