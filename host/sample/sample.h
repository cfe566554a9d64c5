/*
 * A sample, from a stopped vCPU to that vCPU's ring:
 *
 *   struct vcpu_stop -> sampler_enter() -> sample_capture() -> struct sample -> sample_emit()
 *
 * None of these locks or allocates, unless it meets code for the first time (see codemap.h).
 */
#pragma once

#include "host/sample/sampler.h"

/* It belongs to its caller, who may add fields, change it, and emit it more than once. */
struct sample {
	struct sample_row row;
	struct guest_time time; /* 0 for the moment at which it is emitted */
	bool has_task;
	struct task task;
	struct values fields;
	struct unwind_stack stack;
};

/* Leaves it without a task, fields or frames. */
static inline void sample_init(struct sample *sample, enum sample_state state)
{
	memset(sample, 0, offsetof(struct sample, fields));
	sample->row.state = (uint8_t)state;
	sample->fields.size = sample->stack.depth = 0;
}

enum capture_extent {
	CAPTURE_STACK,	 /* the task, and the kernel and user stacks */
	CAPTURE_CALLER,	 /* at a function's entry: the task, the function and its caller */
	CAPTURE_ADDRESS, /* only @gva, for a vCPU that has moved on since the event */
	CAPTURE_HOST,	 /* @host_frames, and the stack that led there if the vCPU is stopped */
};

struct capture {
	enum capture_extent extent;
	uint64_t gva; /* of the event, if the registers are from elsewhere in its function; or 0 */
	uint64_t task_gva; /* if not 0, the registers are those that this sleeping task has saved */
	const char *const *skipped;  /* prefixes of innermost functions to leave out; or NULL */
	const uint64_t *host_frames; /* innermost first */
	unsigned host_depth;
};

/* Fills in the state, task and stack of @sample, from a vCPU that has been entered. */
void sample_capture(struct sample *sample, struct sampler_vcpu *vcpu, const struct capture *what);

/* Makes room for @count frames that are further in than the present ones. */
void sample_add_leaves(struct sample *sample, unsigned count);

/*
 * Records @sample as @weight of each of @events. This alone applies the filter, the period, :u and
 * :k, and the time. A full ring costs the sample, unless the event is exact.
 *
 * Unless @what is NULL, the sample has yet to be captured. That is done only if it passes the
 * filter and the period, so a hit that is dropped costs no walk of the stack.
 */
void sample_emit(struct sample *sample, struct sampler_vcpu *vcpu, const struct capture *what,
		 uint32_t events, uint64_t weight);

enum record_kind {
	RECORD_SAMPLE,
	RECORD_CODE,
};

/* A sample in no more memory than it needs: in a ring, or kept until its weight is known. */
struct packed_sample {
	enum record_kind kind;
	uint16_t depth, fields_size;
	bool has_task;
	struct task task;
	struct sample_row row;
	struct frame frames[]; /* and then the fields */
};

/* The other kind of record in a ring. The bytes of a function follow it. */
struct code_record {
	enum record_kind kind;
	uint32_t object;
	uint64_t address;
	uint64_t gva;
};

/* g_free() it. The time is not kept. */
struct packed_sample *sample_pack(const struct sample *sample);
void sample_unpack(struct sample *sample, const struct packed_sample *packed);

/* Code by a name that outlasts it, for a backend that counts now and reports later. */
struct sample_place {
	struct frame frame;
	struct function function; /* zeros if it is in none */
	enum sample_state state;
	bool is_jit;
};

/* Where a vCPU that has been entered is. */
struct sample_place sample_locate(struct sampler_vcpu *vcpu);
