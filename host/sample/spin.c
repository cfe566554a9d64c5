#include "host/sample/spin.h"

#include "host/sample/sampler_private.h"
#include "x86/insn.h"

/*
 * With a host CPU for only one vCPU at a time, nearly all samples can be of short spins. One that
 * seems to last this long is the guest's own, as in a deadlock.
 */
#define LONGEST_VAIN_SPIN_NS (2 * NS_PER_S)

static const char *function_at(const struct sampler_vcpu *vcpu, uint64_t link_address)
{
	const struct code *core = vcpu->view.map->core;
	const struct function *function =
		core ? symtab_function_at(core->symtab, link_address) : NULL;

	return function ? symtab_function_name(core->symtab, function) : "";
}

/* udelay() and an idle CPU that polls wait for no other CPU. */
static bool waits_for_time(const char *function)
{
	return g_str_has_prefix(function, "delay_") || strcmp(function, "poll_idle") == 0;
}

/* With KVM's help, a spinlock's waiter halts in kvm_wait(), or in a leaf that this calls. */
bool spin_is_halted_for_lock(struct sampler_vcpu *vcpu)
{
	const struct regs *regs = vcpu->regs;
	uint64_t sp = regs->gpr[GPR_SP], slot = sp + (regs->gpr[GPR_BP] == sp ? sizeof(sp) : 0);
	const uint64_t places[] = { regs->ip, paging_u64(&vcpu->memory.paging, slot) };

	for (size_t i = 0; i < G_N_ELEMENTS(places); i++)
		if (strcmp(function_at(vcpu, places[i] - 1 - vcpu->memory.slide), "kvm_wait") == 0)
			return true;
	return false;
}

bool spin_is_in_vain(struct sampler_vcpu *vcpu)
{
	struct vcpu_state *state = vcpu_state(vcpu);
	const struct regs *regs = vcpu->regs;
	bool another_waits = vcpu->stop->another_waits;
	uint64_t now_ns;

	if ((!another_waits && !state->spin_sp_gva) || regs->user || !vcpu->has_kernel ||
	    !(insn_is_near_pause(&vcpu->memory.paging, regs->ip) ||
	      spin_is_halted_for_lock(vcpu)) ||
	    waits_for_time(function_at(vcpu, regs->ip - vcpu->memory.slide))) {
		state->spin_sp_gva = 0;
		return false;
	}
	now_ns = clock_now_ns();
	if (state->spin_sp_gva != regs->gpr[GPR_SP])
		state->spin_since_host_ns = now_ns;
	state->spin_sp_gva = regs->gpr[GPR_SP];
	return another_waits && now_ns - state->spin_since_host_ns < LONGEST_VAIN_SPIN_NS &&
	       now_ns < vcpu->sampler->timeout_host_ns;
}

/* Linux parks such a CPU in hlt_play_dead(), or in one of its like. */
bool spin_is_offline(const struct sampler_vcpu *vcpu, const struct sample *sample)
{
	const struct code *core = vcpu->view.map->core;
	const struct frame *frames = sample->stack.frames;

	for (unsigned i = 0; core && sample->row.state == SAMPLE_HALTED && i < sample->stack.depth;
	     i++)
		if (frames[i].object == core->region.object &&
		    strstr(function_at(vcpu, frames[i].address - 1), "play_dead"))
			return true;
	return false;
}
