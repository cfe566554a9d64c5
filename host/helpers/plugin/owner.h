/*
 * The owner of a vCPU's counts: the task and the context that it is running. They are read from the
 * guest's memory at the start of each block, at addresses that the host has looked up.
 */
#pragma once

#include "host/helpers/plugin/plugin.h"

struct owner {
	union tcg_key key; /* its function is the number of the counters' restart */
	bool knows_places; /* the host has given the addresses below */

	const uint64_t *current;
	const uint32_t *preempt_count; /* or NULL */
	struct known_task {
		uint64_t gva;
		uint32_t number, name_number;
		uint32_t tid;
		const uint32_t *tid_now; /* in the guest's RAM, like @name_now */
		uint64_t name[2];
		const void *name_now;
	} task;
	unsigned renaming; /* for how many blocks the task has had another name */
};

void owner_init(struct owner *owner, unsigned vcpu);

/* The task or its name has changed. Unless it is known, stops the vCPU at @gva to ask the host. */
void owner_change(struct owner *owner, uint64_t gva);

static inline void owner_follow(struct owner *owner, uint64_t gva, bool takes_interrupts)
{
	const struct known_task *task = &owner->task;

	if (__builtin_expect(*owner->current != task->gva || !owner->knows_places ||
				     memcmp(task->name, task->name_now, sizeof(task->name)) != 0,
			     false))
		owner_change(owner, gva);
	owner->key.irqs_off = !takes_interrupts;
	if (owner->preempt_count)
		owner->key.context = context_of_count(*owner->preempt_count, shared->context_shift);
}
