/* Turns samples into chunks, storing each task and each stack frame once. */
#pragma once

#include "base/json.h"
#include "host/sample/sample.h"

struct encoder;

/* @fd stays the caller's. */
struct encoder *encoder_new(int fd);
void encoder_free(struct encoder *encoder);
DEFINE_OWNED(encoder);

/* These are kept until encoder_flush(), by when the objects that they name must be written. */
void encoder_add_sample(struct encoder *encoder, const struct sample_row *sample,
			const struct task *task /* or NULL */, const struct frame *frames,
			size_t depth);
/* Returns the index for the fields of a sample. */
uint32_t encoder_add_fields(struct encoder *encoder, struct bytes packed);
void encoder_add_code(struct encoder *encoder, const struct code_record *record,
		      struct bytes bytes);
bool encoder_is_full(const struct encoder *encoder);
void encoder_flush(struct encoder *encoder);

void encoder_write_object(struct encoder *encoder, const struct code *code);
void encoder_write_perf_map(struct encoder *encoder, const struct jit_lines *lines);
void encoder_write_info(struct encoder *encoder, json_object *info);
void encoder_write_mark(struct encoder *encoder, struct guest_time time, enum mark_kind kind,
			const char *name);
void encoder_write_end(struct encoder *encoder);

/* The errno of the first write that failed, after which nothing more is written; else 0. */
int encoder_errno(const struct encoder *encoder);
