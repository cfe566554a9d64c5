/*
 * Linked into a copy of the program, for rivals.py. At each "tprof-mark reset" it prints how many
 * instructions the vCPU's thread has run, in the guest and on the host, and how often it was
 * signalled. Every second time that sampling starts, an overflow is only taken off its ring.
 */
#include <inttypes.h>
#include <stdio.h>

#include "host/guest/dispatch.h"
#include "host/target/kvm/trigger.h"
#include "vmm/vcpu.h"

/* For the vCPU to follow a change of mode. */
#define GRACE_US 50000

static struct vcpu_hooks real_hooks;
static _Atomic(struct counter_set *) counters;
static _Atomic uint64_t signals;
static atomic_bool bare;
static int instructions_fd;
static unsigned starts;

#define WRAP(type, name, ...)                                   \
	type real_##name(__VA_ARGS__) __asm__("__real_" #name); \
	type spy_##name(__VA_ARGS__) __asm__("__wrap_" #name);  \
	type spy_##name(__VA_ARGS__)

static bool on_start(void *context, struct vcpu *vcpu, GError **error)
{
	const struct perf_event_attr attr = {
		.size = sizeof(attr),
		.config = PERF_COUNT_HW_INSTRUCTIONS,
		.read_format = PERF_FORMAT_TOTAL_TIME_ENABLED | PERF_FORMAT_TOTAL_TIME_RUNNING,
	};

	instructions_fd = counter_open(&attr, 0, -1);
	return real_hooks.start(context, vcpu, error);
}

static void on_kick(void *context, struct vcpu *vcpu, bool in_device)
{
	struct counter_record record;

	signals++;
	if (bare)
		counter_next(counters->counters, &record);
	else
		real_hooks.kicked(context, vcpu, in_device);
}

WRAP(struct kvm_triggers *, kvm_triggers_new, const struct target_config *config, struct vm *vm,
     struct vcpu_hooks *hooks)
{
	struct kvm_triggers *triggers = real_kvm_triggers_new(config, vm, &real_hooks);

	*hooks = real_hooks;
	hooks->start = on_start;
	hooks->kicked = on_kick;
	return triggers;
}

WRAP(void, counter_set_enable, struct counter_set *set, bool enable)
{
	counters = set;
	real_counter_set_enable(set, enable);
}

WRAP(void, kvm_triggers_set_mode, struct kvm_triggers *triggers, enum target_mode mode)
{
	bare = false;
	real_kvm_triggers_set_mode(triggers, mode);
	g_usleep(GRACE_US);
	bare = mode == TARGET_SAMPLE && starts++ % 2;
}

WRAP(void, kvm_triggers_reset, struct kvm_triggers *triggers)
{
	fprintf(stderr, "spent %" PRIu64 " %" PRIu64 "\n", counter_read(instructions_fd).value,
		(uint64_t)signals);
}
