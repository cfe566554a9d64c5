#include "host/cli/choice.h"

#include <inttypes.h>

#include "host/profile/clock.h"
#include "host/target/event_names.h"
#include "vmm/probe.h"
#include "x86/error.h"

/* Where exits are this slow, as under nested emulation, the usual rate would swamp the guest. */
#define SLOW_EXIT_NS (20 * NS_PER_US)
#define SLOW_EXIT_HZ 199

static bool choose_target(struct choice *choice, GError **error)
{
	const struct record_options *options = choice->options;
	g_autoptr(GError) no_kvm = NULL;
	g_autoptr(GError) no_qemu = NULL;
	g_autofree char *qemu = NULL;
	struct probe_result probe;

	if (options->accel != ACCEL_TCG && probe_kvm(&probe, &no_kvm)) {
		choice->ops = &target_kvm;
		choice->exit_ns = probe.exit_ns;
		if (probe.exit_ns < SLOW_EXIT_NS || options->hz || options->no_profile ||
		    options->counting)
			return true;
		choice->default_hz = SLOW_EXIT_HZ;
		g_ptr_array_add(choice->notes,
				g_strdup_printf("an exit from the guest takes %" PRIu64
						" µs here, so the default rate is %d Hz",
						probe.exit_ns / NS_PER_US, SLOW_EXIT_HZ));
		return true;
	}
	if (no_kvm && (options->accel == ACCEL_KVM || options->strict))
		return fail(error, "cannot use KVM: %s\nOr give --accel tcg, for QEMU's emulator.",
			    no_kvm->message);
	qemu = target_qemu_find(&no_qemu);
	if (!qemu)
		return fail(error, "%s%s%s", no_qemu->message,
			    no_kvm ? "\nKVM is no way out: " : "", no_kvm ? no_kvm->message : "");
	if (no_kvm)
		g_ptr_array_add(
			choice->notes,
			g_strconcat(
				"using QEMU's emulator (tcg), whose times are not a real CPU's: ",
				no_kvm->message, NULL));
	choice->ops = &target_qemu;
	return true;
}

static bool counts_instructions(const struct record_options *options)
{
	struct event_name name;

	for (char **event = options->events; *event; event++)
		if (event_name_parse(*event, &name, NULL) && name.source == EVENT_INSTRUCTIONS)
			return !options->no_profile;
	return false;
}

static bool choose_counting_target(struct choice *choice, GError **error)
{
	const struct record_options *options = choice->options;

	if (options->accel == ACCEL_KVM)
		return fail(error, "'tcg-instructions' is counted by QEMU's emulator, not on "
				   "KVM\nLeave --accel out, or use -e instructions.");
	if (options->events[1])
		return fail(error, "'tcg-instructions' goes with no other event and no "
				   "probe\nRecord the others in a run of their own.");
	if (options->launch.cpus > 1)
		return fail(error,
			    "'tcg-instructions' needs a guest with one vCPU\nLeave --cpus out.");
	if (options->period > 1 || options->event_periods[0] > 1 || options->hz)
		return fail(error, "'tcg-instructions' counts every instruction, and has no "
				   "rate\nLeave --period and --freq out.");
	if (options->launch.agent)
		return fail(error,
			    "'tcg-instructions' names code as it first runs, before the "
			    "agent can\nGive --vmlinux with debug data in place of --agent.");
	choice->ops = &target_qemu;
	return true;
}

static void choose_attached_target(struct choice *choice)
{
	const struct record_options *options = choice->options;

	choice->ops = options->counting		? &target_watched :
		      options->attach.no_stacks ? &target_attached_perf :
						  &target_attached;
}

static const char *why_no_counters(const struct choice *choice)
{
	if (choice->ops == &target_qemu || (choice->attachment && !choice->attachment->domain->kvm))
		return EVENT_NO_EMULATED_COUNTERS;
	if (choice->ops == &target_attached)
		return "the gdb stub can stop a guest only by time\n--no-stacks counts events, "
		       "without stacks.";
	return NULL;
}

static bool plan_events(struct choice *choice, GError **error)
{
	const struct record_options *options = choice->options;
	const struct event_request request = {
		.names = options->events,
		.hz = options->hz,
		.period = options->period,
		.periods = options->event_periods,
		.default_hz = choice->default_hz,
		.no_counters = why_no_counters(choice),
		.no_timer = choice->ops == &target_attached_perf,
		.strict = options->strict,
	};

	if (!event_plan_make(&choice->plan, &request, error))
		return false;
	if (choice->attachment && choice->plan.exact_events)
		return fail(error, "probes and other exact events need a guest that tprof-vm "
				   "boots\nUse --kernel.");
	if (event_plan_events(&choice->plan, EVENT_EXITS) && choice->ops != &target_kvm)
		return fail(error, "cannot count 'vm-exits': QEMU's emulator has none\nThey need "
				   "KVM: 'tprof-vm doctor' says how to get it.");
	if (options->period && choice->plan.timer_events &&
	    choice->plan.timer_period_ns != options->period)
		g_ptr_array_add(
			choice->notes,
			g_strdup("the timer cannot count events, so it ignores --period\nSet its "
				 "rate with -F."));
	return true;
}

bool choice_make(struct choice *choice, const struct record_options *options,
		 const struct attachment *attachment, GPtrArray *notes, GError **error)
{
	*choice = (struct choice){ .options = options,
				   .attachment = attachment,
				   .notes = notes,
				   .default_hz = EVENT_DEFAULT_HZ };
	if (attachment)
		choose_attached_target(choice);
	else if (counts_instructions(options) ? !choose_counting_target(choice, error) :
						!choose_target(choice, error))
		return false;
	return !record_options_need_sampler(options) || plan_events(choice, error);
}
