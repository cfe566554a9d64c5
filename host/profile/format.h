/* The recording, as docs/recording-format.md specifies it. A released format opens for ever. */
#pragma once

#include "symbols/task.h"
#include "x86/unwind.h"

#define FORMAT_MAGIC "TPROFVM\n"
#define FORMAT_MAGIC_SIZE 8
#define FORMAT_VERSION 2

#define FORMAT_MAX_CHUNK (128 * MIB)
#define FORMAT_MAX_EVENTS 16

/* Events that views know by name. */
#define EVENT_CALLS "calls"
#define EVENT_OFF_CPU "off-cpu"
#define EVENT_TCG_INSTRUCTIONS "tcg-instructions"

/*
 * A probe on the own VMM, as a function's recorded bytes have it. "out %al, $PORT" changes no
 * register and no flag, and segment prefixes mean nothing to it.
 */
#define PATCH_PORT 0xe7
#define PATCH_SIZE 5
#define PATCH_BYTES ((const uint8_t[PATCH_SIZE]){ 0x2e, 0x2e, 0x2e, 0xe6, PATCH_PORT })

struct chunk_header {
	uint64_t checksum; /* XXH3 of the rest of the header and the stored bytes */
	uint16_t type;
	uint16_t flags;
	uint32_t stored_size;
	uint32_t size;
} __attribute__((packed));

#define CHUNK_REQUIRED 1

enum chunk_type {
	CHUNK_INFO = 1,
	CHUNK_OBJECT,
	CHUNK_CODE,
	CHUNK_TASKS,
	CHUNK_FRAMES,
	CHUNK_SAMPLES,
	CHUNK_MARK,
	CHUNK_END,
	CHUNK_DETAILS,
};

enum mark_kind {
	MARK_PHASE,
	MARK_RESET, /* the samples before it are no part of the profile */
	MARK_START, /* sampling began for the first time */
};

/* A chunk of samples holds each of these for all its samples, and then the next. */
enum sample_column {
	COLUMN_TIME,
	COLUMN_PERIOD,
	COLUMN_VCPU,
	COLUMN_EVENT,
	COLUMN_STATE,
	COLUMN_FLAGS,
	COLUMN_CONTEXT,
	COLUMN_STOP,
	COLUMN_USER_STOP,
	COLUMN_GENERATION,
	COLUMN_TASK,
	COLUMN_STACK,
	COLUMN_DETAILS, /* from version 2 */
	COLUMN_COUNT,
};

enum sample_state {
	SAMPLE_KERNEL,
	SAMPLE_USER,
	SAMPLE_HALTED, /* with interrupts off, so it may never wake: its stack is kept */
	SAMPLE_IDLE,
	SAMPLE_STEAL,
	SAMPLE_VMM,
	SAMPLE_FIRMWARE,
	SAMPLE_DECOMPRESSOR,
	SAMPLE_PROBE, /* the guest waited for a probe of ours */
	SAMPLE_STATE_COUNT,
};

#define SAMPLE_IRQS_OFF 1

struct sample {
	uint64_t time_ns; /* since the guest was launched */
	uint64_t period;
	uint32_t generation; /* how often the map of loaded code had changed */
	uint32_t task;	     /* an index into the tasks; 0 for none */
	uint32_t stack;	     /* the innermost frame's index; 0 for none */
	uint32_t details;    /* an index into the texts; 0 for none */
	uint16_t vcpu;
	uint8_t event;
	uint8_t state; /* enum sample_state */
	uint8_t flags;
	uint8_t context; /* enum task_context */
	uint8_t stop;	 /* enum unwind_stop, of the kernel stack */
	uint8_t user_stop;
};

/* Every way to lose a sample, or part of one. */
enum loss {
	LOSS_RING_FULL,
	LOSS_PERF,	/* the host kernel dropped it */
	LOSS_THROTTLED, /* times that the host kernel paused a fast event */
	LOSS_LATE,	/* kept, but without its stack */
	LOSS_PROBE,	/* a hit whose registers or memory made no sense */
	LOSS_COUNT,
};

static inline const char *loss_name(enum loss loss)
{
	static const char *const names[] = { "ring_full", "perf", "throttled", "late", "probe" };

	return names[loss];
}
