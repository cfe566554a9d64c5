/* The plugin that QEMU loads to hold vCPUs for us; see tcg_holds.h. It is a library of its own. */
#include <err.h>
#include <errno.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>

#include "host/profile/clock.h"
#include "host/target/tcg_api.h"
#include "host/target/tcg_holds.h"

#define OP_CALL 0xe8

/*
 * A callback gets one word. That of a block has the size of its last instruction, the offset of
 * that in the block, and the low 48 bits of the block's address.
 */
#define SIZE_BITS 4
#define OFFSET_BITS 12

/* In place of a block. No instruction has the size 0. */
#define LAST_NOTHING 0
#define LAST_HALT (1 << SIZE_BITS)
#define LAST_SITE (2 << SIZE_BITS)

/* All of it belongs to the vCPU's thread, and to the signal handler on it. */
struct vcpu {
	_Alignas(64) volatile uint64_t last; /* what began to run last */
	uint64_t last_ip;
	volatile bool kicked;
	volatile bool slept; /* since the last tick */
	struct ticker ticker;
	const uint8_t *state; /* QEMU's */
	uint64_t halt_gva;
	uint64_t halt_flags;
};

static struct tcg_shared *shared;
static uint64_t own_id;
static bool has_probes;
static struct vcpu vcpus[TCG_MAX_VCPUS];
static _Thread_local struct vcpu *own_vcpu;

static void *block_pack(uint64_t gva, uint64_t last_gva, uint64_t last_size)
{
	return (void *)(uintptr_t)(((gva << OFFSET_BITS | (last_gva - gva)) << SIZE_BITS) |
				   last_size);
}

static uint64_t read_ip(const struct vcpu *vcpu)
{
	uint64_t ip;

	memcpy(&ip, vcpu->state + TCG_STATE_IP, sizeof(ip));
	return ip;
}

/*
 * @ip is what QEMU had on record as the block began. A QEMU that shares a block among all mappings
 * of its page, as among two runs of a program, keeps that up to date. Others may leave it behind.
 */
static uint64_t block_gva(uint64_t block, uint64_t ip)
{
	uint64_t translated_gva = (uint64_t)((int64_t)block >> (OFFSET_BITS + SIZE_BITS));

	return (translated_gva ^ ip) % TCG_PAGE_SIZE ? translated_gva : ip;
}

static struct tcg_hold *fill_hold(const struct vcpu *vcpu, enum tcg_hold_reason reason,
				  uint64_t gva)
{
	struct tcg_hold *hold = &shared->holds[vcpu - vcpus];

	hold->reason = reason;
	hold->gva = gva;
	memcpy(hold->state, vcpu->state, sizeof(hold->state));
	return hold;
}

/* Returns false once the host has let go. */
static bool wait_for_host(struct tcg_hold *hold)
{
	tcg_turn_pass(&hold->turn, TCG_TURN_HOST);
	return tcg_turn_await(&hold->turn, TCG_TURN_HOST) == TCG_TURN_GUEST;
}

static void serve_kick(struct vcpu *vcpu, struct tcg_hold *hold)
{
	bool halted = hold->reason == TCG_HOLD_HALTED;

	vcpu->kicked = false;
	hold->tick = ticker_read(&vcpu->ticker, halted	    ? TICKER_IS_HALTED :
						vcpu->slept ? TICKER_MAY_HAVE_HALTED :
							      TICKER_RAN);
	if (vcpu->ticker.state != TICKER_ARMED)
		vcpu->slept = halted;
	ticker_obey(&vcpu->ticker, wait_for_host(hold) ? hold->order : TICKER_STOP);
}

/* In the middle of a block the registers are not to be had, so it waits for the next. */
static void on_signal(int signal)
{
	struct vcpu *vcpu = own_vcpu;
	struct tcg_hold *hold;
	int saved_errno = errno;

	if (!vcpu)
		return;
	vcpu->kicked = true;
	if (vcpu->last != LAST_HALT)
		return;
	hold = fill_hold(vcpu, TCG_HOLD_HALTED, vcpu->halt_gva);
	/* QEMU may be delivering the interrupt that ends the halt, which turns interrupts off. */
	memcpy(hold->state + TCG_STATE_FLAGS, &vcpu->halt_flags, sizeof(vcpu->halt_flags));
	serve_kick(vcpu, hold);
	errno = saved_errno;
}

static void adopt_thread(struct vcpu *vcpu, const void *state)
{
	sigset_t kick;

	if (!ticker_open(&vcpu->ticker, shared->period_ns, TCG_KICK_SIGNAL))
		err(1, "cannot create a timer");
	vcpu->state = state;
	own_vcpu = vcpu;
	shared->holds[vcpu - vcpus].tid = gettid();
	sigemptyset(&kick);
	sigaddset(&kick, TCG_KICK_SIGNAL);
	pthread_sigmask(SIG_UNBLOCK, &kick, NULL);
}

__attribute__((noinline)) static void hold_before(struct vcpu *vcpu, uint64_t block,
						  const void *state)
{
	uint64_t last = vcpu->last;
	struct tcg_hold *hold;

	if (last == LAST_NOTHING)
		adopt_thread(vcpu, state);
	hold = fill_hold(vcpu,
			 last == LAST_NOTHING ? TCG_HOLD_FIRST :
			 last == LAST_SITE    ? TCG_HOLD_AFTER_SITE :
						TCG_HOLD_AFTER_BLOCK,
			 block_gva(block, read_ip(vcpu)));
	hold->last_gva = block_gva(last, vcpu->last_ip) + (last >> SIZE_BITS) % (1 << OFFSET_BITS);
	hold->last_size = last % (1 << SIZE_BITS);
	serve_kick(vcpu, hold);
}

static void on_block(unsigned index, void *block)
{
	struct vcpu *vcpu = &vcpus[index % TCG_MAX_VCPUS];

	if (__builtin_expect(vcpu->kicked, false))
		hold_before(vcpu, (uintptr_t)block, TCG_STATE_OF_CALLER());
	vcpu->last = (uintptr_t)block;
	vcpu->last_ip = read_ip(vcpu);
}

static void on_halt(unsigned index, void *next_gva)
{
	struct vcpu *vcpu = &vcpus[index % TCG_MAX_VCPUS];

	vcpu->halt_gva = (uintptr_t)next_gva;
	memcpy(&vcpu->halt_flags, vcpu->state + TCG_STATE_FLAGS, sizeof(vcpu->halt_flags));
	vcpu->slept = true;
	atomic_signal_fence(memory_order_seq_cst);
	vcpu->last = LAST_HALT;
	/* The next block may never come. */
	if (vcpu->kicked)
		(void)raise(TCG_KICK_SIGNAL);
}

static void install(uint64_t id);

/* Only a vCPU's own thread can have QEMU forget its translations, and only by a reset. */
static void check_code(unsigned vcpu, void *unused)
{
	if (atomic_load_explicit(&shared->stale_code, memory_order_relaxed) &&
	    atomic_exchange(&shared->stale_code, false))
		qemu_plugin_reset(own_id, install);
}

static void on_site(unsigned index, void *gva)
{
	struct vcpu *vcpu = &vcpus[index % TCG_MAX_VCPUS];
	struct tcg_hold *hold;
	uint64_t start_ns;

	if (!shared->probing)
		return;
	start_ns = clock_now_ns();
	vcpu->last = LAST_SITE;
	vcpu->slept = true;
	hold = fill_hold(vcpu, TCG_HOLD_AT_SITE, (uintptr_t)gva);
	wait_for_host(hold);
	hold->waited_at_sites_ns += clock_now_ns() - start_ns;
}

/* Every way into the kernel leads through a call, so only blocks that end in one need to check. */
static void add_probes(struct qemu_plugin_tb *block, bool ends_in_call)
{
	if (ends_in_call)
		qemu_plugin_register_vcpu_tb_exec_cb(block, check_code, NO_REGISTERS, NULL);
	for (size_t i = 0; i < qemu_plugin_tb_n_insns(block); i++) {
		struct qemu_plugin_insn *insn = qemu_plugin_tb_get_insn(block, i);
		uint64_t gva = qemu_plugin_insn_vaddr(insn);

		if (gva >> 63 && *tcg_site_find(shared, gva))
			qemu_plugin_register_vcpu_insn_exec_cb(insn, on_site, NO_REGISTERS,
							       (void *)(uintptr_t)gva);
	}
}

/* hlt or mwait */
static bool is_halt(const uint8_t *code, size_t size)
{
	return code && ((size == 1 && *code == 0xf4) ||
			(size == 3 && memcmp(code, "\x0f\x01\xc9", size) == 0));
}

static void on_translation(uint64_t id, struct qemu_plugin_tb *block)
{
	struct qemu_plugin_insn *last =
		qemu_plugin_tb_get_insn(block, qemu_plugin_tb_n_insns(block) - 1);
	const uint8_t *code;
	uint64_t gva, last_gva;
	size_t size;

	if (!last)
		return;
	code = qemu_plugin_insn_haddr(last);
	size = qemu_plugin_insn_size(last);
	gva = qemu_plugin_insn_vaddr(qemu_plugin_tb_get_insn(block, 0));
	last_gva = qemu_plugin_insn_vaddr(last);
	qemu_plugin_register_vcpu_tb_exec_cb(block, on_block, NO_REGISTERS,
					     block_pack(gva, last_gva, size));
	if (is_halt(code, size))
		qemu_plugin_register_vcpu_insn_exec_cb(last, on_halt, NO_REGISTERS,
						       (void *)(uintptr_t)(last_gva + size));
	if (has_probes)
		add_probes(block, code && *code == OP_CALL);
}

static void install(uint64_t id)
{
	qemu_plugin_register_vcpu_tb_trans_cb(id, on_translation);
}

/* The arguments are "shared=FD", and for probes a second. */
int qemu_plugin_install(uint64_t id, const void *info, int argc, char **argv)
{
	const char *fd = argc >= 1 ? strchr(argv[0], '=') : NULL;

	if (!fd)
		return 1;
	shared = mmap(NULL, sizeof(*shared), PROT_READ | PROT_WRITE, MAP_SHARED,
		      (int)strtol(fd + 1, NULL, 10), 0);
	if (shared == MAP_FAILED)
		return 1;
	shared->pid = getpid();
	for (size_t i = 0; i < TCG_MAX_VCPUS; i++)
		vcpus[i].kicked = true;
	sigaction(TCG_KICK_SIGNAL,
		  &(struct sigaction){ .sa_handler = on_signal, .sa_flags = SA_RESTART }, NULL);
	own_id = id;
	has_probes = argc > 1;
	install(id);
	return 0;
}
