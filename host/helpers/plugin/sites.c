/* Stops a vCPU at the sites of probes, and at the returns that the host waits for. */
#include "base/clock.h"
#include "host/helpers/plugin/plugin.h"

/* For a TCG_SITE_INSIDE: the registers at the start of its block. */
static struct regs block_regs[TCG_MAX_VCPUS];

static void check_code(unsigned vcpu, void *unused)
{
	plugin_check_code();
}

static void stop_at(unsigned vcpu, enum tcg_stop_reason reason, uint64_t gva,
		    const struct regs *regs)
{
	uint64_t start_ns = clock_now_ns(), waited_ns;
	struct tcg_stop *stop;

	plugin_mode->enter_site(vcpu);
	stop = plugin_prepare_stop(vcpu, reason, gva);
	stop->last_gva = gva;
	stop->site_ns = start_ns;
	if (regs)
		stop->regs = *regs;
	plugin_stop(stop);
	waited_ns = clock_now_ns() - start_ns;
	stop->waited_at_sites_ns += waited_ns;
	plugin_mode->leave_site(vcpu, waited_ns);
}

static void on_site(unsigned given, void *slot)
{
	unsigned vcpu = qemu_running_vcpu(given);

	if (shared->probing && (shared->site_kinds[(uintptr_t)slot] != TCG_SITE_GATED ||
				shared->stops[vcpu % TCG_MAX_VCPUS].gate_open))
		stop_at(vcpu, TCG_STOP_AT_SITE, shared->sites[(uintptr_t)slot], NULL);
}

static void keep_registers(unsigned given, void *gva)
{
	unsigned vcpu = qemu_running_vcpu(given);

	cpu_read(CPU_OF_CALLER(), (uintptr_t)gva, &block_regs[vcpu % TCG_MAX_VCPUS]);
}

static void on_inner_site(unsigned given, void *gva)
{
	unsigned vcpu = qemu_running_vcpu(given);

	if (shared->probing)
		stop_at(vcpu, TCG_STOP_AT_SITE, (uintptr_t)gva, &block_regs[vcpu % TCG_MAX_VCPUS]);
}

static void check_return(unsigned given, void *gva)
{
	if (atomic_load_explicit(
		    tcg_awaited(shared, (uintptr_t)gva, cpu_register(CPU_OF_CALLER(), GPR_SP)),
		    memory_order_relaxed))
		stop_at(qemu_running_vcpu(given), TCG_STOP_RETURN, (uintptr_t)gva, NULL);
}

/* A return always starts a block, by whatever thunk or tracer it comes. */
void returns_instrument(struct qemu_plugin_tb *block)
{
	if (gva_is_kernel(qemu_block_gva(block)))
		qemu_before_block(block, check_return, (void *)(uintptr_t)qemu_block_gva(block));
}

/*
 * Stale code must be noticed soon, but cheaply. Every way into the kernel leads through a call, so
 * only the blocks that end in one check for it.
 */
void sites_instrument(struct qemu_plugin_tb *block)
{
	if (qemu_decode(qemu_last_insn(block)).bytes[0] == OPCODE_CALL)
		qemu_before_block(block, check_code, NULL);
	for (size_t i = 0; i < qemu_plugin_tb_n_insns(block); i++) {
		struct qemu_plugin_insn *insn = qemu_plugin_tb_get_insn(block, i);
		uint64_t gva = qemu_plugin_insn_vaddr(insn);
		size_t slot = gva_is_kernel(gva) ?
				      (size_t)(tcg_site_find(shared, gva) - shared->sites) :
				      0;

		if (!gva_is_kernel(gva) || shared->sites[slot] != gva)
			continue;
		if (shared->site_kinds[slot] == TCG_SITE_INSIDE) {
			qemu_before_block(block, keep_registers,
					  (void *)(uintptr_t)qemu_block_gva(block));
			qemu_before_insn(insn, on_inner_site, (void *)(uintptr_t)gva);
		} else {
			qemu_before_insn(insn, on_site, (void *)slot);
		}
	}
}
