/*
 * Counts instructions exactly, for the model and without it. An instruction counts each time that
 * it begins, and one with a rep prefix once, when it ends. A fault can cut a block short, so a
 * block is counted when its vCPU starts the next.
 */
#pragma once

#include "host/helpers/plugin/counters.h"

/* Has the block add to qemu_tally as it gets past each instruction that can fault. */
void count_instrument(struct qemu_plugin_tb *translated, struct block *block);

/* The vCPU whose block has added to qemu_tally, or NULL. */
extern __attribute__((visibility("hidden"))) struct vcpu *count_running;

/* The slow path of count_leave(): for several segments, a rep, or instruction counters. */
void count_in_parts(struct vcpu *vcpu, uint64_t next_gva);

/* @vcpu has left its block, if it had one, and stands at @next_gva. */
static inline void count_leave(struct vcpu *vcpu, uint64_t next_gva)
{
	const struct block *block = vcpu->block;

	(count_running ?: vcpu)->begun += qemu_tally;
	qemu_tally = 0;
	count_running = vcpu;
	if (!block || !vcpu->counter)
		return;
	if (__builtin_expect(block->head.next || block->head.insn_counter ||
				     op_repeats(vcpu->end - 1),
			     false))
		count_in_parts(vcpu, next_gva);
	else
		vcpu->counter->instructions += vcpu->begun;
}
