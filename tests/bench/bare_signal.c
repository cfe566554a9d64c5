/*
 * Linked into a copy of the program, for rivals.py: while sampling is stopped, the vCPU gets a
 * signal at the timer's rate for which nothing is done. So one boot shows a sample beside a bare
 * exit.
 */
#include "host/profile/clock.h"
#include "host/target/kvm_trigger.h"
#include "vmm/vcpu.h"

/* For the vCPU to notice a change of mode. */
#define GRACE_US 50000

static struct vcpu_hooks real_hooks;
static timer_t timer;
static uint64_t period_ns;
static atomic_bool bare;
static bool has_sampled;

struct kvm_triggers *real_new(const struct target_config *, struct vm *,
			      struct vcpu_hooks *) __asm__("__real_kvm_triggers_new");
struct kvm_triggers *spy_new(const struct target_config *, struct vm *,
			     struct vcpu_hooks *) __asm__("__wrap_kvm_triggers_new");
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

struct kvm_triggers *spy_new(const struct target_config *config, struct vm *vm,
			     struct vcpu_hooks *hooks)
{
	struct kvm_triggers *triggers = real_new(config, vm, &real_hooks);

	period_ns = config->events->timer_period_ns;
	*hooks = real_hooks;
	hooks->start = on_start;
	hooks->kicked = on_kick;
	return triggers;
}

static void set_bare(bool on)
{
	struct timespec period = clock_timespec(on ? period_ns : 0);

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
