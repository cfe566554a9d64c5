#include "host/helpers/plugin/count.h"

struct vcpu *count_running;

/* QEMU drops an instruction that crosses a page from its block, but still lists it to plugins. */
static bool may_leave_page(uint64_t gva)
{
	const unsigned longest = 15;

	return (gva + longest - 1) % TCG_PAGE_SIZE < longest;
}

/* Whether the instruction at @index begins whenever the one before it does. */
static bool is_certain(const struct qemu_plugin_tb *translated, size_t index)
{
	struct insn before = qemu_decode(qemu_plugin_tb_get_insn(translated, index - 1));

	return insn_cannot_fault(&before) &&
	       !may_leave_page(qemu_plugin_insn_vaddr(qemu_plugin_tb_get_insn(translated, index)));
}

void count_instrument(struct qemu_plugin_tb *translated, struct block *block)
{
	size_t end = qemu_plugin_tb_n_insns(translated);

	for (size_t i = end - 1; i > 0; i--) {
		if (is_certain(translated, i))
			continue;
		qemu_tally_before_insn(qemu_plugin_tb_get_insn(translated, i), end - i);
		end = i;
	}
	block->certain = (uint16_t)end;
}

/*
 * Whether the rep that ends the block has finished, so that the vCPU goes on after it. If an
 * interrupt came just then, the address after the rep is on top of the stack.
 */
static bool has_ended_repeat(struct vcpu *vcpu, uint64_t next_gva)
{
	uint64_t after_gva = vcpu->gva + vcpu->block->size;

	if (next_gva == after_gva || next_gva == vcpu->gva + vcpu->end[-1].offset)
		return next_gva == after_gva;
	memory_forget(&vcpu->memory, true);
	return memory_read(&vcpu->memory, cpu_register(vcpu->cpu, GPR_SP), sizeof(after_gva)) ==
	       after_gva;
}

void count_in_parts(struct vcpu *vcpu, uint64_t next_gva)
{
	struct block *block = vcpu->block;
	uint64_t begun = vcpu->begun;

	if (begun == block->count && op_repeats(vcpu->end - 1) && !has_ended_repeat(vcpu, next_gva))
		begun--;
	for (struct segment *segment = &block->head; segment && segment->first < begun;
	     segment = segment->next) {
		uint64_t end = MIN(begun, segment->end);

		counters_of(vcpu, segment)->instructions +=
			(segment->next ? end : begun) - segment->first;
		for (uint64_t i = 0; segment->insn_counter && i < end - segment->first; i++)
			shared->insn_counters[segment->insn_counter + i].count++;
	}
}
