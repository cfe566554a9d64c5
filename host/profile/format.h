/* The recording, as docs/recording-format.md specifies it. A released format opens for ever. */
#pragma once

#include "host/output/magic.h"
#include "symbols/linux/task.h"
#include "x86/unwind.h"

#define FORMAT_VERSION 3

#define FORMAT_MAX_CHUNK (128 * MIB)
#define FORMAT_MAX_EVENTS 16

/* The event of a sample that only shows where a vCPU stood when the run timed out. */
#define FORMAT_LAST_LOOK 31

/* Of each function, so many of the slowest calls have their arguments as fields. */
#define DURATION_SLOWEST 5
#define FIELD_OFF_CPU "off_cpu_permille"
#define FIELD_GRAPH_DEPTH "depth"
#define SAMPLE_UNFINISHED 0x40 /* a flag: the call was not seen to return */

/* What a view may ask of an event, besides its unit and whether it is exact. */
enum event_trait {
	TRAIT_HITS = 1 << 0,	   /* a sample is one occurrence, taken at its moment */
	TRAIT_ENTRIES = 1 << 1,	   /* a hit is a call of its innermost function */
	TRAIT_CALLS = 1 << 2,	   /* a stack is only a function of --probe and its caller */
	TRAIT_WAITS = 1 << 3,	   /* a weight is the time that a task waited */
	TRAIT_EXITS = 1 << 4,	   /* a hit is an exit, and its first field the reason */
	TRAIT_REPEATABLE = 1 << 5, /* its counts depend neither on the host nor on chance */
	TRAIT_TIMER = 1 << 6,	   /* our own timer takes its samples */
	TRAIT_BLOCK_ENDS = 1 << 7, /* a sample falls at the end of a block of instructions */
	TRAIT_MODELLED = 1 << 8,   /* the model of a CPU counts it */
	TRAIT_RETURNS = 1 << 9,	   /* a hit is a return of its innermost function */
	TRAIT_DURATIONS = 1 << 10, /* a weight is the time from that function's entry */
	TRAIT_GRAPH = 1 << 11,	   /* the calls form trees, by FIELD_GRAPH_DEPTH */
	/* Self cost is exact for each function, task and context. Only the stacks are sampled. */
	TRAIT_EXACT_SELF = 1 << 12,
};

/* Whether the functions of an event have calls that it lacks. Stored in recordings. */
enum inlined_calls {
	INLINED_CALLS_NONE,
	INLINED_CALLS_UNKNOWN, /* there is no debug data to tell by */
	INLINED_CALLS_MISSING,
};

/*
 * A probe on the own VMM, as a function's recorded bytes have it. "out %al, $PORT" changes no
 * register and no flag, and segment prefixes pad it to the size of the instruction that it
 * replaces.
 */
#define PATCH_PORT 0xe7
#define PATCH_MIN_SIZE 2
#define PATCH_SIZE 5 /* at an entry or a return */
#define PATCH_MAX_SIZE 6
#define PATCH_BYTES(size) \
	((const uint8_t[]){ 0x2e, 0x2e, 0x2e, 0x2e, 0xe6, PATCH_PORT } + PATCH_MAX_SIZE - (size))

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
	CHUNK_TEXT_FIELDS, /* only in version 2 */
	CHUNK_FIELDS,
	CHUNK_PERF_MAP,
};

enum mark_kind {
	MARK_PHASE,
	MARK_RESET, /* the samples before it are no part of the profile */
	MARK_START, /* sampling began for the first time */
};

/* A chunk stores its samples column by column, in this order. The last ones may be missing. */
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
	COLUMN_FIELDS,
	COLUMN_INSTRUCTIONS,
	COLUMN_NESTED,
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
	SAMPLE_PROBE,	     /* the guest waited for a probe of ours */
	SAMPLE_NESTED_GUEST, /* the guest ran a guest of its own */
	SAMPLE_STATE_COUNT,
};

#define SAMPLE_IRQS_OFF 1
#define SAMPLE_PREEMPT_OFF 2

/* One sample of a recording. Its task, stack and fields are in the recording's tables. */
struct sample_row {
	uint64_t time_ns; /* since the guest was launched */
	uint64_t period;
	uint64_t instructions; /* that ran for it, with TRAIT_EXACT_SELF */
	uint64_t nested_ns;    /* with TRAIT_DURATIONS: what other samples have of the period too */
	uint32_t generation;   /* how often the map of loaded code had changed */
	uint32_t task;	       /* an index into the tasks; 0 for none */
	uint32_t stack;	       /* the innermost frame's index; 0 for none */
	uint32_t fields;       /* an index into the sets of fields; 0 for none */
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
	LOSS_SKID,	/* an overflow that was noticed only in another mode of the CPU */
	LOSS_LET_GO,	/* a traced vCPU ran on before its stack had been read */
	LOSS_COUNT,
};

static inline const char *loss_name(enum loss loss)
{
	static const char *const names[] = { "ring_full", "perf", "throttled", "late",
					     "probe",	  "skid", "let_go" };

	return names[loss];
}
