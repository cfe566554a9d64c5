/*
 * The code that a guest has loaded, as far as samples have met it.
 *
 * Each vCPU keeps its own view, and at each sample checks the entries that it uses against guest
 * memory: no lock, no allocation. Only an address in no known code takes the lock, and is looked
 * for there and then, while the vCPU is still stopped. So a module is named rightly however short
 * its life, and the time that this takes is never charged to the guest.
 */
#pragma once

#include "host/sample/jit.h"

#define CODEMAP_VIEW_SLOTS 32
#define CODEMAP_VIEW_MAPPINGS 4
#define CODEMAP_VIEW_MISSES 256

struct debug_keeper;
struct supplied;

struct codemap {
	const struct kernel *kernel;
	uint32_t kernel_object; /* it is in the recording before its place in memory is known */
	struct file_resolver files;
	struct supplied *supplied;   /* what the agent has sent, or NULL without one */
	struct debug_keeper *keeper; /* is told of new code; or NULL */
	struct jit *jit;

	_Atomic(struct code *) core; /* NULL until the kernel has been found in memory */
	_Atomic uint32_t generation;
	GAsyncQueue *announced; /* of struct code that is new to the recording, in order of id */

	GMutex lock; /* guards all below */
	GPtrArray *loaded;
	GPtrArray *cores;
	GHashTable *user_files; /* by path, size and first page */
	GHashTable *ids; /* by a hash of the contents: code that is loaded again keeps its id */
};

struct codemap_view {
	struct codemap *map;
	struct guest_memory *memory;
	uint64_t task_gva;
	uint32_t pid;
	bool unknown_kernel; /* this sample is not of the kernel that the map knows */

	struct code *kernel_slots[CODEMAP_VIEW_SLOTS];
	uint32_t checked; /* a bit for each of those that was found loaded in this sample */
	unsigned next_slot;
	struct codemap_miss {
		uint64_t key;
		unsigned count;
	} misses[CODEMAP_VIEW_MISSES]; /* kernel addresses at which no code was found */
	struct {
		struct file_identity identity;
		struct code *code;
		bool is_jit; /* then its code is the process's, and not the file's */
	} user_slots[CODEMAP_VIEW_SLOTS];
	unsigned user_count;
	struct {
		uint64_t task_gva;
		uint32_t pid;
		struct code *code;
	} jit; /* of the last task that ran generated code */

	/* The last user mappings of this sample: a stack goes back and forth between a few. */
	struct codemap_mapped {
		const struct code *code;
		struct unwind_region region;
	} mapped[CODEMAP_VIEW_MAPPINGS];
	unsigned mapped_count;
	struct cfi_cache cfi_cache;
};

void codemap_init(struct codemap *map, const struct kernel *kernel, struct file_resolver files,
		  struct supplied *supplied);
void codemap_clear(struct codemap *map);

/* Starts afresh with another kernel. No vCPU may be taking a sample. */
void codemap_set_kernel(struct codemap *map, const struct kernel *kernel);

/* Hands @keeper the kernel, and from now on all new code. */
void codemap_set_keeper(struct codemap *map, struct debug_keeper *keeper);

/* Makes @core, which is taken over, the kernel's own code. With @first, only if there is none. */
void codemap_set_core(struct codemap *map, struct code *core, bool first);

/* Takes over @code, which lies in no guest, and puts it in the recording. */
void codemap_add_outside(struct codemap *map, struct code *code);

/* Has the bytes of each function copied once more, at its next sample. */
void codemap_forget_captured(struct codemap *map);

/* Starts a sample. */
void codemap_view_enter(struct codemap_view *view, uint64_t task_gva, uint32_t pid);
void codemap_view_clear(struct codemap_view *view);

/* The code at @gva and its place in this address space, or NULL. */
const struct code *codemap_find(struct codemap_view *view, uint64_t gva,
				const struct unwind_region **region);

struct mapped_function {
	const struct code *code;
	const struct unwind_region *region;
	const struct function *function;
};

/* The same, and the function there. That is NULL if there is none, or no code. */
struct mapped_function codemap_find_function(struct codemap_view *view, uint64_t gva);

/* The kernel or module that a frame of this sample names, or NULL. */
const struct code *codemap_view_code(const struct codemap_view *view, uint32_t object);

struct unwind_code codemap_unwinder(struct codemap_view *view);
