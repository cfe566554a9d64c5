/* Counts each instruction. */
#include "host/target/tcg/plugin/opcodes.h"
#include "host/target/tcg/plugin/plugin.h"

/* Some of the kernel's own blocks are held too, so that the host keeps up with its boot. */
#define KERNEL_BLOCKS_PER_HOLD 256

static unsigned kernel_blocks;

/* By a block's first counter: how many it has, until the host has seen it. */
static uint16_t unseen[TCG_MAX_COUNTERS];

/*
 * QEMU runs a rep instruction anew for each repeat. So it is counted by the block that follows it,
 * if it has left a trace here, at the offset of that block in its page.
 */
static uint64_t repeats[TCG_PAGE_SIZE];

static void on_unseen_block(unsigned vcpu, void *counter)
{
	uint32_t first = (uint32_t)((struct tcg_counter *)counter - shared->counters);

	if (!unseen[first])
		return;
	shared->held_first = first;
	shared->held_count = unseen[first];
	unseen[first] = 0;
	hold_wait(hold_fill(vcpu, TCG_HOLD_NEW_CODE, shared->counters[first].gva));
}

/* @first is the block's first counter, and the one before it is the rep instruction's. */
static void after_rep(unsigned vcpu, void *first)
{
	struct tcg_counter *counter = first;
	uint64_t *trace = &repeats[counter->gva % TCG_PAGE_SIZE];

	counter[-1].count += *trace != 0;
	*trace = 0;
}

/* The size of the rep instruction that may end at @insn, or 0. A wrong guess never counts. */
static unsigned size_of_rep_before(const struct qemu_plugin_insn *insn)
{
	const uint8_t *code = qemu_plugin_insn_haddr(insn);

	if (!code || qemu_plugin_insn_vaddr(insn) % TCG_PAGE_SIZE < 2)
		return 2;
	if (!opcode_is_string(code[-1]))
		return 0;
	return code[-2] == OP_REP || code[-2] == OP_REPNE ? 2 : 3;
}

/* QEMU takes such an instruction back out of its block, but still lists it there. */
static bool may_leave_page(uint64_t gva)
{
	const unsigned longest = 15;

	return (gva + longest - 1) % TCG_PAGE_SIZE < longest;
}

/*
 * @is_certain: it runs whenever the one before it does, which saves the adding. Returns whether
 * that holds for the next.
 */
static bool instrument(struct qemu_plugin_insn *insn, uint64_t *count, bool is_certain)
{
	uint8_t code[INSN_ROOM];
	size_t size = qemu_insn_code(insn, code);
	uint64_t gva = qemu_plugin_insn_vaddr(insn);

	if (opcode_is_rep(code, size))
		qemu_count_insn(insn, &repeats[(gva + size) % TCG_PAGE_SIZE]);
	else if (is_certain && !may_leave_page(gva))
		*count = TCG_COUNT_AS_BEFORE;
	else
		qemu_count_insn(insn, count);
	return opcode_cannot_fault(code, size);
}

static bool needs_hold(uint64_t gva)
{
	return gva < shared->kernel_start_gva || gva >= shared->kernel_end_gva ||
	       ++kernel_blocks % KERNEL_BLOCKS_PER_HOLD == 0;
}

/* Each block has a counter for a rep instruction before it, used or not, and then its own. */
void count_instrument(struct qemu_plugin_tb *block)
{
	uint32_t length = (uint32_t)qemu_plugin_tb_n_insns(block), first = shared->used + 1;
	const struct qemu_plugin_insn *start = qemu_plugin_tb_get_insn(block, 0);
	bool has_room = first + length <= TCG_MAX_COUNTERS;
	struct tcg_counter *counters = has_room ? &shared->counters[first] : NULL;
	bool is_certain = false;
	unsigned rep_size;

	for (uint32_t i = 0; i < length; i++) {
		struct qemu_plugin_insn *insn = qemu_plugin_tb_get_insn(block, i);

		if (has_room)
			counters[i].gva = qemu_plugin_insn_vaddr(insn);
		is_certain = instrument(insn, has_room ? &counters[i].count : &shared->overflow,
					has_room && is_certain);
	}
	if (!has_room)
		return;
	rep_size = size_of_rep_before(start);
	counters[-1].gva = counters->gva - rep_size;
	if (needs_hold(counters->gva)) {
		unseen[first] = (uint16_t)length;
		qemu_before_block(block, on_unseen_block, counters);
	}
	if (rep_size)
		qemu_before_block(block, after_rep, counters);
	shared->used = first + length;
}
