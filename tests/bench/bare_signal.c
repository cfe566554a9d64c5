/*
 * Linked into a copy of the program, for rivals.py: while sampling is stopped, the vCPU gets a
 * periodic signal for which nothing is done. So one boot shows a sample beside a bare exit.
 */
#include "host/profile/clock.h"
#include "host/target/kvm_trigger.h"
#include "vmm/vcpu.h"

/* For the vCPU to notice a change of mode. */
#define GRACE_US 50000

static struct vcpu_hooks real_hooks;
static timer_t timer;
static atomic_bool bare;
static bool has_sampled;

bool real_prepare(struct vm *, const struct vcpu_hooks *, GError **) __asm__("__real_vm_prepare");
bool spy_prepare(struct vm *, const struct vcpu_hooks *, GError **) __asm__("__wrap_vm_prepare");
void real_set_mode(struct kvm_triggers *, enum target_mode) __asm__("__real_kvm_triggers_set_mode");
void spy_set_mode(struct kvm_triggers *, enum target_mode) __asm__("__wrap_kvm_triggers_set_mode");

static bool on_start(void *context, struct vcpu *vcpu, GError **error)
{
	struct sigevent kick = { .sigev_notify = SIGEV_THREAD_ID, .sigev_signo = VCPU_KICK_SIGNAL };

	kick._sigev_un._tid = gettid();
	return timer_create(CLOCK_MONOTONIC, &kick, &timer) == 0 &&
	       real_hooks.start(context, vcpu, error);
}

static void on_kick(void *context, struct vcpu *vcpu, bool in_device)
{
	if (!bare)
		real_hooks.kicked(context, vcpu, in_device);
}

bool spy_prepare(struct vm *vm, const struct vcpu_hooks *hooks, GError **error)
{
	struct vcpu_hooks ours = real_hooks = *hooks;

	if (hooks->kicked) {
		ours.start = on_start;
		ours.kicked = on_kick;
	}
	return real_prepare(vm, &ours, error);
}

static void set_bare(bool on)
{
	struct timespec period = clock_timespec(on ? NS_PER_MS : 0);

	bare = on;
	timer_settime(timer, 0, &(struct itimerspec){ period, period }, NULL);
}

void spy_set_mode(struct kvm_triggers *triggers, enum target_mode mode)
{
	set_bare(false);
	real_set_mode(triggers, mode);
	has_sampled |= mode == TARGET_SAMPLE;
	if (has_sampled && mode == TARGET_RUN) {
		g_usleep(GRACE_US);
		set_bare(true);
	}
}
