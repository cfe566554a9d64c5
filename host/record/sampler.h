/*
 * The sample path: from the registers of a stopped vCPU to a record in that vCPU's ring. Targets
 * call it, for each vCPU from one thread at a time. It allocates and locks only when it meets
 * code for the first time (see codemap.h), and a full ring costs a sample, never a wait.
 */
#pragma once

#include "host/profile/format.h"
#include "host/record/codemap.h"
#include "host/record/pauses.h"
#include "host/record/ring.h"

enum record_kind {
	RECORD_SAMPLE, /* followed by its details, and its frames, innermost first */
	RECORD_CODE,   /* followed by bytes of a function */
};

#define SAMPLER_MAX_DETAILS 1024

struct sample_record {
	enum record_kind kind;
	bool has_task;
	uint16_t details_size; /* of a string and its padding; 0 for none */
	struct task task;
	struct sample sample; /* the writer fills in its task and stack */
};

struct code_record {
	enum record_kind kind;
	uint32_t object;
	uint64_t address;
	uint64_t gva;
};

/* What a sample stands for: @period of each event whose bit is set. */
struct trigger {
	uint32_t events;
	uint64_t period;
};

/* Leaves whose function's bytes are in the recording, so that most samples look up no symbol. */
#define SAMPLER_SEEN_LEAVES 4096

struct sampler_vcpu {
	struct ring ring;
	_Atomic uint64_t losses[LOSS_COUNT];
	struct percpu percpu;
	struct guest guest;
	struct codemap_view view;
	struct unwind_stack stack;
	uint32_t seen_leaves[SAMPLER_SEEN_LEAVES];
};

struct sampler {
	struct guest_ram ram;
	uint64_t epoch_ns;
	struct codemap codemap;

	/* For a guest that is not ours, whose vCPUs one thread samples. */
	const struct pauses *pauses;
	bool may_reboot;
	bool adrift; /* the last sample in the upper half of memory was of an unknown kernel */
	unsigned boots;

	/* Events that must lose nothing, so that the vCPU waits for room in its ring. */
	uint32_t exact_events;
	bool leaves_only; /* samples by time or counter take no stack */

	/* Events that drop the samples of one mode, where no hardware does it for them. */
	uint32_t kernel_only_events;
	uint32_t user_only_events;

	/* @layout is the first of these until the agent's task has been found, then the second. */
	_Atomic(const struct layout *) layout;
	struct layout *layouts;
	GPtrArray *all_layouts; /* other threads may still read those of an earlier kernel */
	struct beacon beacon;
	atomic_bool beacon_lit, beacon_lost;
	GMutex calibration_lock;

	unsigned vcpu_count;
	struct sampler_vcpu **vcpus;
};

/* Set @ram and @epoch_ns before the first sample. */
struct sampler *sampler_new(const struct kernel *kernel, unsigned vcpus,
			    struct file_resolver files);
void sampler_free(struct sampler *sampler);
DEFINE_OWNED(sampler);

/* The guest has booted @kernel. No sample may be under way. */
void sampler_set_kernel(struct sampler *sampler, const struct kernel *kernel);

void sampler_take(struct sampler *sampler, unsigned vcpu, const struct regs *regs, bool halted,
		  struct trigger trigger);

/*
 * For exact events. Returns the vCPU with its guest in reach, or NULL. The next two need it first.
 */
struct sampler_vcpu *sampler_enter(struct sampler *sampler, unsigned vcpu, const struct regs *regs);

/* @details may be NULL. */
void sampler_take_exact(struct sampler *sampler, unsigned vcpu, const struct regs *regs,
			struct trigger trigger, const char *details);

/* At a function's entry: only the function and its caller. */
void sampler_take_call(struct sampler *sampler, unsigned vcpu, const struct regs *regs,
		       struct trigger trigger);

/* For an event whose moment has passed, so that only its address @gva is known. */
void sampler_take_late(struct sampler *sampler, unsigned vcpu, const struct regs *regs,
		       uint64_t gva, struct trigger trigger);

/* For a target that knows only addresses. @regs are any that map the kernel. */
void sampler_take_address(struct sampler *sampler, unsigned vcpu, const struct regs *regs,
			  uint64_t gva, struct trigger trigger);

/* For time that belongs to no code of the guest's. */
void sampler_take_state(struct sampler *sampler, unsigned vcpu, enum sample_state state,
			struct trigger trigger);

/* Code by a name that outlasts it, for a target that counts now and reports later. */
struct sample_place {
	struct frame frame;
	enum sample_state state;
};

/* Where the vCPU is. */
struct sample_place sampler_locate(struct sampler *sampler, unsigned vcpu, const struct regs *regs);

/* Copies the function at @gva into the recording. The vCPU is still at the last locate or enter. */
void sampler_keep_code(struct sampler *sampler, unsigned vcpu, uint64_t gva);

/* Reads nothing of the guest, which may be running or gone. */
void sampler_take_place(struct sampler *sampler, unsigned vcpu, const struct sample_place *place,
			struct trigger trigger);

/* Only looks for the kernel and for the agent's task. */
void sampler_look(struct sampler *sampler, unsigned vcpu, const struct regs *regs);

void sampler_count_loss(struct sampler *sampler, unsigned vcpu, enum loss loss, uint64_t count);
uint64_t sampler_losses(const struct sampler *sampler, enum loss loss);

/* Whether regs->kernel_gs_base is worth a system call. */
bool sampler_needs_kernel_gs(const struct sampler *sampler, unsigned vcpu, const struct regs *regs);

/* Starts looking for @beacon, to learn where this kernel keeps its tasks. */
void sampler_seek_task(struct sampler *sampler, const struct beacon *beacon);
bool sampler_give_up_task(struct sampler *sampler); /* returns false if it already had */
bool sampler_seeks_task(const struct sampler *sampler);
bool sampler_knows_tasks(const struct sampler *sampler);
