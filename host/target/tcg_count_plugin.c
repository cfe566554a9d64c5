/* The plugin that QEMU loads to count instructions; see tcg_counts.h. A library of its own. */
#include <errno.h>
#include <poll.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/socket.h>
#include <unistd.h>

#include "guest-agent/protocol.h"
#include "host/target/tcg_api.h"
#include "host/target/tcg_counts.h"
#include "host/target/tcg_opcodes.h"

/* Gone from QEMU 9.0, where a callback does the adding. */
__attribute__((weak)) void qemu_plugin_register_vcpu_insn_exec_inline(struct qemu_plugin_insn *insn,
								      int operation, void *target,
								      uint64_t value);
#define INLINE_ADD 0

/* Some of the kernel's own blocks are held too, so that the host keeps up with its boot. */
#define KERNEL_BLOCKS_PER_HOLD 256

static struct tcg_counts *counts;
static int hold_fd;
static int console_fd;
static unsigned kernel_blocks;

/* By a block's first counter: how many it has, until the host has seen it. */
static uint16_t unseen[TCG_MAX_COUNTERS];

/*
 * QEMU runs a rep instruction anew for each repeat. So it is counted by the block that follows it,
 * if it has left a trace here, at the offset of that block in its page.
 */
static uint64_t repeats[TCG_PAGE_SIZE];

static void hold(enum tcg_count_hold reason, const void *state)
{
	uint8_t byte = (uint8_t)reason;

	memcpy(counts->state, state, sizeof(counts->state));
	if (TEMP_FAILURE_RETRY(send(hold_fd, &byte, 1, MSG_NOSIGNAL)) != 1)
		return;
	while (recv(hold_fd, &byte, 1, 0) < 0 && (errno == EINTR || errno == EAGAIN))
		;
}

static void on_unseen_block(unsigned vcpu, void *counter)
{
	uint32_t first = (uint32_t)((struct tcg_counter *)counter - counts->counters);

	if (!unseen[first])
		return;
	counts->held_first = first;
	counts->held_count = unseen[first];
	counts->held_gva = counts->counters[first].gva;
	unseen[first] = 0;
	hold(TCG_HOLD_NEW_CODE, TCG_STATE_OF_CALLER());
}

static void on_call(unsigned vcpu, void *gva)
{
	counts->held_gva = (uintptr_t)gva;
	hold(TCG_HOLD_CALL, TCG_STATE_OF_CALLER());
}

/* A full socket would make the UART busy, for as long as the host happens to take. */
static void on_port_write(unsigned vcpu, void *unused)
{
	struct pollfd waits[] = { { console_fd, POLLOUT, 0 }, { hold_fd, POLLIN, 0 } };

	TEMP_FAILURE_RETRY(poll(waits, 2, -1));
}

/* @first is the block's first counter, and the one before it is the rep instruction's. */
static void after_rep(unsigned vcpu, void *first)
{
	struct tcg_counter *counter = first;
	uint64_t *trace = &repeats[counter->gva % TCG_PAGE_SIZE];

	counter[-1].count += *trace != 0;
	*trace = 0;
}

static void add_one(unsigned vcpu, void *count)
{
	++*(uint64_t *)count;
}

static void count_in(struct qemu_plugin_insn *insn, uint64_t *count)
{
	if (qemu_plugin_register_vcpu_insn_exec_inline)
		qemu_plugin_register_vcpu_insn_exec_inline(insn, INLINE_ADD, count, 1);
	else
		qemu_plugin_register_vcpu_insn_exec_cb(insn, add_one, NO_REGISTERS, count);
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

/* QEMU's own copy is whole even where the instruction crosses into another page. */
__attribute__((weak)) const void *qemu_plugin_insn_data(const struct qemu_plugin_insn *insn);

static const uint8_t *code_of(const struct qemu_plugin_insn *insn)
{
	/* Later versions changed the call. */
	if (qemu_plugin_version == 1)
		return qemu_plugin_insn_data(insn);
	if (qemu_plugin_insn_vaddr(insn) % TCG_PAGE_SIZE + qemu_plugin_insn_size(insn) >
	    TCG_PAGE_SIZE)
		return NULL;
	return qemu_plugin_insn_haddr(insn);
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
	static const uint8_t call[] = { LINK_CALL_INSTRUCTION };
	const uint8_t *code = code_of(insn);
	size_t size = code ? qemu_plugin_insn_size(insn) : 0;
	uint64_t gva = qemu_plugin_insn_vaddr(insn);

	if (opcode_is_rep(code, size))
		count_in(insn, &repeats[(gva + size) % TCG_PAGE_SIZE]);
	else if (is_certain && !may_leave_page(gva))
		*count = TCG_COUNT_AS_BEFORE;
	else
		count_in(insn, count);
	if (size == 1 && *code == OP_OUT_BYTE)
		qemu_plugin_register_vcpu_insn_exec_cb(insn, on_port_write, NO_REGISTERS, NULL);
	if (size == sizeof(call) && memcmp(code, call, size) == 0)
		qemu_plugin_register_vcpu_insn_exec_cb(insn, on_call, NO_REGISTERS,
						       (void *)(uintptr_t)gva);
	return opcode_cannot_fault(code, size);
}

static bool needs_hold(uint64_t gva)
{
	return gva < counts->kernel_start_gva || gva >= counts->kernel_end_gva ||
	       ++kernel_blocks % KERNEL_BLOCKS_PER_HOLD == 0;
}

/* Each block has a counter for a rep instruction before it, used or not, and then its own. */
static void on_translation(uint64_t id, struct qemu_plugin_tb *block)
{
	uint32_t length = (uint32_t)qemu_plugin_tb_n_insns(block), first = counts->used + 1;
	const struct qemu_plugin_insn *start = qemu_plugin_tb_get_insn(block, 0);
	bool has_room = first + length <= TCG_MAX_COUNTERS;
	struct tcg_counter *counters = has_room ? &counts->counters[first] : NULL;
	bool is_certain = false;
	unsigned rep_size;

	for (uint32_t i = 0; i < length; i++) {
		struct qemu_plugin_insn *insn = qemu_plugin_tb_get_insn(block, i);

		if (has_room)
			counters[i].gva = qemu_plugin_insn_vaddr(insn);
		is_certain = instrument(insn, has_room ? &counters[i].count : &counts->overflow,
					has_room && is_certain);
	}
	if (!has_room || !length)
		return;
	rep_size = size_of_rep_before(start);
	counters[-1].gva = counters->gva - rep_size;
	if (needs_hold(counters->gva)) {
		unseen[first] = (uint16_t)length;
		qemu_plugin_register_vcpu_tb_exec_cb(block, on_unseen_block, NO_REGISTERS,
						     counters);
	}
	if (rep_size)
		qemu_plugin_register_vcpu_tb_exec_cb(block, after_rep, NO_REGISTERS, counters);
	counts->used = first + length;
}

static int descriptor_in(const char *argument)
{
	const char *number = strchr(argument, '=');

	return number ? (int)strtol(number + 1, NULL, 10) : -1;
}

/* The arguments are "counts=FD", "hold=FD" and "console=FD". */
int qemu_plugin_install(uint64_t id, const void *info, int argc, char **argv)
{
	if (argc != 3)
		return 1;
	counts = mmap(NULL, sizeof(*counts), PROT_READ | PROT_WRITE, MAP_SHARED,
		      descriptor_in(argv[0]), 0);
	if (counts == MAP_FAILED)
		return 1;
	hold_fd = descriptor_in(argv[1]);
	console_fd = descriptor_in(argv[2]);
	qemu_plugin_register_vcpu_tb_trans_cb(id, on_translation);
	return 0;
}
