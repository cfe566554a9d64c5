/*
 * The timer's mode: a timer signals the vCPU's own thread, which stops before its next block. A
 * stop through the gdb stub has to wake two other threads first, and how long that takes depends on
 * what the guest is doing, which skews the profile.
 */
#include <err.h>
#include <errno.h>

#include "base/clock.h"
#include "host/helpers/plugin/plugin.h"

/*
 * A callback gets one word of data. For a block, we pack into it the size of its last instruction,
 * that instruction's offset in the block, and the low 48 bits of the block's address.
 */
#define SIZE_BITS 4
#define OFFSET_BITS 12

/* Values of vcpu.last that are no block. They cannot be mistaken, as no instruction has size 0. */
#define LAST_NOTHING 0
#define LAST_HALT (1 << SIZE_BITS)
#define LAST_SITE (2 << SIZE_BITS)

/* All of it belongs to the vCPU's thread, and to the signal handler on it. */
struct vcpu {
	_Alignas(64) volatile uint64_t last; /* what began to run last */
	uint64_t last_ip;
	volatile bool may_run; /* false at first, and after a kick */
	uint64_t halted_ns;    /* since the timer was set; a wait at a site counts too */
	uint64_t halt_start_ns;
	struct ticker ticker;
	const struct cpu *cpu;
};

static struct vcpu vcpus[TCG_MAX_VCPUS];
static _Thread_local struct vcpu *own_vcpu;

static void *block_pack(uint64_t gva, uint64_t last_gva, uint64_t last_size)
{
	return (void *)(uintptr_t)(((gva << OFFSET_BITS | (last_gva - gva)) << SIZE_BITS) |
				   last_size);
}

static uint64_t block_gva(uint64_t block, uint64_t ip)
{
	return cpu_block_gva((uint64_t)((int64_t)block >> (OFFSET_BITS + SIZE_BITS)), ip);
}

static bool another_waits(const struct vcpu *vcpu)
{
	for (const struct vcpu *other = vcpus; other < vcpus + shared->vcpu_count; other++)
		if (ticker_finds_waiting(&vcpu->ticker, &other->ticker, other->last != LAST_HALT))
			return true;
	return false;
}

static void serve_kick(struct vcpu *vcpu, struct tcg_stop *stop)
{
	bool halted = stop->reason == TCG_STOP_HALTED, is_armed;

	vcpu->may_run = true;
	stop->tick =
		ticker_read(&vcpu->ticker, halted, halted ? VCPU_HALTS_UNKNOWN : vcpu->halted_ns);
	stop->another_waits = stop->tick.weight_ns && !halted && another_waits(vcpu);
	is_armed = vcpu->ticker.state == TICKER_ARMED;
	ticker_obey(&vcpu->ticker, plugin_stop(stop) ? stop->order : TIMER_STOP);
	if (is_armed)
		return;
	vcpu->halted_ns = 0;
	vcpu->halt_start_ns = vcpu->ticker.clock.resumed_ns;
}

/*
 * The registers cannot be read in the middle of a block, so a running vCPU stops at the start of
 * the next. A halted one stops here.
 */
static void on_signal(int signal)
{
	struct vcpu *vcpu = own_vcpu;
	struct tcg_stop *stop;
	int saved_errno = errno;

	if (!vcpu)
		return;
	vcpu->may_run = false;
	if (vcpu->last != LAST_HALT)
		return;
	stop = &shared->stops[vcpu - vcpus];
	stop->reason = TCG_STOP_HALTED;
	serve_kick(vcpu, stop);
	errno = saved_errno;
}

static void adopt_thread(struct vcpu *vcpu, struct cpu *cpu)
{
	sigset_t kick;

	if (!ticker_open(&vcpu->ticker, shared->period_ns, TCG_KICK_SIGNAL))
		err(1, "cannot create a timer");
	plugin_adopt((unsigned)(vcpu - vcpus), cpu);
	vcpu->cpu = cpu;
	own_vcpu = vcpu;
	sigaction(TCG_KICK_SIGNAL,
		  &(struct sigaction){ .sa_handler = on_signal, .sa_flags = SA_RESTART }, NULL);
	sigemptyset(&kick);
	sigaddset(&kick, TCG_KICK_SIGNAL);
	pthread_sigmask(SIG_UNBLOCK, &kick, NULL);
}

__attribute__((noinline)) static void stop_before(struct vcpu *vcpu, uint64_t block,
						  struct cpu *cpu)
{
	uint64_t last = vcpu->last;
	struct tcg_stop *stop;

	if (last == LAST_NOTHING)
		adopt_thread(vcpu, cpu);
	if (last == LAST_HALT) {
		vcpu->last = block;
		atomic_signal_fence(memory_order_seq_cst);
		vcpu->halted_ns += clock_now_ns() - vcpu->halt_start_ns;
		if (vcpu->may_run)
			return;
	}
	stop = plugin_prepare_stop((unsigned)(vcpu - vcpus),
				   last == LAST_NOTHING ? TCG_STOP_FIRST :
				   last == LAST_SITE	? TCG_STOP_AFTER_SITE :
							  TCG_STOP_AFTER_BLOCK,
				   block_gva(block, cpu_ip(vcpu->cpu)));
	stop->last_gva = block_gva(last, vcpu->last_ip) + (last >> SIZE_BITS) % (1 << OFFSET_BITS);
	stop->last_size = last % (1 << SIZE_BITS);
	serve_kick(vcpu, stop);
}

static void on_block(unsigned index, void *block)
{
	struct vcpu *vcpu = &vcpus[index % TCG_MAX_VCPUS];

	if (__builtin_expect(!vcpu->may_run || vcpu->last == LAST_HALT, false))
		stop_before(vcpu, (uintptr_t)block, CPU_OF_CALLER());
	vcpu->last = (uintptr_t)block;
	vcpu->last_ip = cpu_ip(vcpu->cpu);
}

static void on_halt(unsigned index, void *next_gva)
{
	struct vcpu *vcpu = &vcpus[index % TCG_MAX_VCPUS];

	plugin_note_halt(index % TCG_MAX_VCPUS, (uintptr_t)next_gva);
	vcpu->halt_start_ns = clock_now_ns();
	atomic_signal_fence(memory_order_seq_cst);
	vcpu->last = LAST_HALT;
	/* A kick is pending, and the next block may never come. */
	if (!vcpu->may_run)
		(void)raise(TCG_KICK_SIGNAL);
}

static void enter_site(unsigned vcpu)
{
	vcpus[vcpu % TCG_MAX_VCPUS].last = LAST_SITE;
}

static void leave_site(unsigned vcpu, uint64_t waited_ns)
{
	vcpus[vcpu % TCG_MAX_VCPUS].halted_ns += waited_ns;
}

static void instrument(struct qemu_plugin_tb *block)
{
	struct qemu_plugin_insn *last = qemu_last_insn(block);
	uint64_t last_gva = qemu_plugin_insn_vaddr(last);
	size_t size = MIN(qemu_plugin_insn_size(last), INSN_ROOM);

	qemu_before_block(block, on_block, block_pack(qemu_block_gva(block), last_gva, size));
	if (qemu_decode(last).kind == INSN_HALT)
		qemu_before_insn(last, on_halt, (void *)(uintptr_t)(last_gva + size));
}

static void do_nothing(void)
{
}

const struct plugin_mode timer_mode = { instrument, do_nothing, enter_site, leave_site };
