/*
 * The sample path: from the registers of a stopped vCPU to a record in that vCPU's ring. Targets
 * call it, for each vCPU from one thread at a time. It allocates and locks only when it meets
 * code for the first time (see codemap.h), and a full ring costs a sample, never a wait.
 */
#pragma once

#include "base/value.h"
#include "host/profile/format.h"
#include "host/sample/codemap.h"
#include "host/sample/initcall.h"
#include "host/sample/pauses.h"
#include "host/sample/ring.h"
#include "symbols/linux/sleeper.h"

enum record_kind {
	RECORD_SAMPLE, /* followed by its fields, padded to a word, and its frames, innermost first
			*/
	RECORD_CODE,   /* followed by bytes of a function */
};

struct sample_record {
	enum record_kind kind;
	bool has_task;
	uint16_t fields_size;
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
	struct guest_memory memory;
	struct codemap_view view;
	struct initcall_cache initcalls;
	struct unwind_stack stack;
	struct sample_record record; /* these two go to the ring as one */
	struct values fields;	     /* of the next sample: add to them just before taking it */
	struct {
		uint64_t sp; /* 0 unless the last sample found it spinning */
		uint64_t since_ns;
	} spin;
	_Atomic uint32_t file_number; /* which file of the run @seen_leaves is about */
	uint32_t seen_leaves[SAMPLER_SEEN_LEAVES];
};

struct sampler {
	struct guest_ram ram;
	uint64_t epoch_ns;
	const _Atomic uint64_t *guest_clock_ns; /* if not NULL, samples and marks go by this */
	_Atomic uint64_t last_ns;		/* that was read from it */
	const _Atomic uint64_t *busy_ns;	/* with it: how long each vCPU has worked */
	uint64_t hang_ns;      /* from here on every spin keeps its stack, which may be a hang's */
	atomic_bool last_look; /* the run has timed out, and the timer is to find out where */
	struct codemap codemap;
	const struct code *host; /* its kernel, if samples have its frames */

	/* For a guest that is not ours, whose vCPUs one thread samples. */
	const struct pauses *pauses;
	const atomic_bool *let_go; /* or NULL; once true, what was read of the vCPU is void */
	bool may_reboot;
	bool unknown_kernel; /* the last sample in the upper half of memory was of an unknown kernel
			      */
	unsigned boots;

	/* Events that must lose nothing, so that the vCPU waits for room in its ring. */
	uint32_t exact_events;
	bool leaves_only; /* samples by time or counter take no stack */

	/* Events that drop the samples of one mode. */
	uint32_t kernel_only_events;
	uint32_t user_only_events;

	/* @layout is the first of these until the agent's task has been found, then the second. */
	_Atomic(const struct layout *) layout;
	struct layout *layouts;
	GPtrArray *all_layouts; /* other threads may still read those of an earlier kernel */
	struct calibration_task calibration_task;
	atomic_bool calibrating, calibration_failed;
	GMutex calibration_lock;

	unsigned vcpu_count;
	struct sampler_vcpu **vcpus; /* and a spare one after them, for the session's thread */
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

/* The two halves of that. The first fills in the vCPU's stack, and returns its depth. */
unsigned sampler_describe(struct sampler *sampler, unsigned vcpu, const struct regs *regs,
			  bool halted, struct sample_record *record);
void sampler_push(struct sampler *sampler, unsigned vcpu, struct sample_record *record,
		  unsigned depth, struct trigger trigger);

/* The time of a sample that is taken now. */
uint64_t sampler_now_ns(struct sampler *sampler);

/*
 * Whether the vCPU spins in the kernel only because, as @another_waits says, the one that it waits
 * for has no host CPU. It goes before each sample by time or counter.
 */
bool sampler_spins_in_vain(struct sampler *sampler, unsigned vcpu, const struct regs *regs,
			   bool another_waits);

/*
 * For exact events. Returns the vCPU with its guest in reach, or NULL. The next two need it first.
 */
struct sampler_vcpu *sampler_enter(struct sampler *sampler, unsigned vcpu, const struct regs *regs);

void sampler_take_exact(struct sampler *sampler, unsigned vcpu, const struct regs *regs,
			struct trigger trigger);

/* For a task that has no vCPU. It uses the spare one. */
void sampler_take_sleeper(struct sampler *sampler, uint64_t task_gva, const struct sleeper *sleeper,
			  struct trigger trigger);

/* At a function's entry: only the function and its caller. */
void sampler_take_call(struct sampler *sampler, unsigned vcpu, const struct regs *regs,
		       struct trigger trigger);

/* For an event whose moment has passed, so that only its address @gva is known. */
void sampler_take_late(struct sampler *sampler, unsigned vcpu, const struct regs *regs,
		       uint64_t gva, struct trigger trigger);

/* For a target that knows only addresses. @regs are any that map the kernel. */
void sampler_take_address(struct sampler *sampler, unsigned vcpu, const struct regs *regs,
			  uint64_t gva, struct trigger trigger);

/* For time in the host, below the guest's stack that led there. @regs are NULL if that is unknown.
 */
void sampler_take_in_host(struct sampler *sampler, unsigned vcpu, const struct regs *regs,
			  const uint64_t *host_frames, unsigned host_depth, struct trigger trigger);

/* For time that belongs to no code of the guest's. */
void sampler_take_state(struct sampler *sampler, unsigned vcpu, enum sample_state state,
			struct trigger trigger);

/* Code by a name that outlasts it, for a target that counts now and reports later. */
struct sample_place {
	struct frame frame;
	struct function function; /* zeros if it is in none */
	enum sample_state state;
};

/* Where the vCPU is. */
struct sample_place sampler_locate(struct sampler *sampler, unsigned vcpu, const struct regs *regs);

/* Copies the function at @gva into the recording. The vCPU is still at the last locate or enter. */
void sampler_keep_code(struct sampler *sampler, unsigned vcpu, uint64_t gva);

/* Only looks for the kernel and for the agent's task. */
void sampler_look(struct sampler *sampler, unsigned vcpu, const struct regs *regs);

void sampler_count_loss(struct sampler *sampler, unsigned vcpu, enum loss loss, uint64_t count);
uint64_t sampler_losses(const struct sampler *sampler, enum loss loss);

/* Whether regs->kernel_gs_base is worth a system call. */
bool sampler_needs_kernel_gs(const struct sampler *sampler, unsigned vcpu, const struct regs *regs);

/* Starts looking for @calibration_task, to learn where this kernel keeps its tasks. */
void sampler_seek_task(struct sampler *sampler, const struct calibration_task *calibration_task);
bool sampler_give_up_task(struct sampler *sampler); /* returns false if it already had */
bool sampler_seeks_task(const struct sampler *sampler);
bool sampler_knows_tasks(const struct sampler *sampler);
