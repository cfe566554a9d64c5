#include "host/target/kvm/breakpoints.h"

#include <sys/ioctl.h>

#define DR6_BREAKPOINTS 0xfULL
#define DR6_STEP (1ULL << 14)
#define DR7_ENABLE(index) (2ULL << 2 * (index)) /* with its other bits 0, it is for execution */

const char *breakpoints_claim(struct breakpoints *breakpoints, const struct site *site,
			      struct guest_memory *memory)
{
	const struct site **spare = NULL;

	for (const struct site **slot = breakpoints->sites;
	     slot < breakpoints->sites + BREAKPOINT_COUNT; slot++) {
		if (*slot == site)
			return NULL;
		if (!*slot || !code_is_loaded((*slot)->code, memory))
			spare = slot;
	}
	if (!spare)
		return "on KVM only four instructions can be probed, besides entries and returns; "
		       "--accel tcg takes any number";
	*spare = site;
	return NULL;
}

static void set_debug(const struct vcpu *vcpu, const struct kvm_guest_debug *setting)
{
	if (ioctl(vcpu->fd, KVM_SET_GUEST_DEBUG, setting) < 0)
		vm_fail(vcpu->vm, "KVM cannot set a breakpoint: %s", g_strerror(errno));
}

void breakpoints_apply(struct breakpoints *breakpoints, struct vm *vm)
{
	struct kvm_guest_debug setting = { 0 };
	LOCKED(&breakpoints->lock);

	for (unsigned i = 0; i < BREAKPOINT_COUNT; i++) {
		if (!breakpoints->sites[i] || !breakpoints->sites[i]->placed)
			continue;
		setting.control = KVM_GUESTDBG_ENABLE | KVM_GUESTDBG_USE_HW_BP;
		setting.arch.debugreg[i] = breakpoints->sites[i]->gva;
		setting.arch.debugreg[7] |= DR7_ENABLE(i);
	}
	if (memcmp(&setting, &breakpoints->setting, sizeof(setting)) == 0)
		return;
	breakpoints->setting = setting;
	for (guint i = 0; i < vm->vcpus->len; i++)
		set_debug(vm->vcpus->pdata[i], &setting);
}

/* While we debug, KVM also gives us the single steps of a debugger in the guest. */
static void hand_to_guest(struct breakpoints *breakpoints, const struct vcpu *vcpu)
{
	LOCKED(&breakpoints->lock);
	struct kvm_guest_debug setting = breakpoints->setting;
	struct kvm_debugregs registers = { 0 };

	ioctl(vcpu->fd, KVM_GET_DEBUGREGS, &registers);
	registers.dr6 = vcpu->run->debug.arch.dr6 & ~DR6_BREAKPOINTS;
	ioctl(vcpu->fd, KVM_SET_DEBUGREGS, &registers);
	setting.control |= KVM_GUESTDBG_INJECT_DB;
	set_debug(vcpu, &setting);
}

bool breakpoints_pass(struct breakpoints *breakpoints, struct vcpu *vcpu)
{
	const struct kvm_debug_exit_arch *exit = &vcpu->run->debug.arch;
	/* A step may report a breakpoint that is yet to be hit, and old hosts keep stale bits. */
	bool is_step = (exit->dr6 & DR6_STEP) && (vcpu->run->s.regs.regs.rflags & X86_FLAGS_TF);
	bool is_hit = (exit->dr6 & DR6_BREAKPOINTS) && gva_is_kernel(exit->pc) && !is_step;

	if (is_hit)
		vcpu_resume_past_breakpoint(vcpu);
	else
		hand_to_guest(breakpoints, vcpu);
	return is_hit;
}
