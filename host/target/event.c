#include "host/target/event.h"

#include <errno.h>
#include <inttypes.h>

#include "host/profile/clock.h"
#include "host/target/counter.h"
#include "host/target/event_names.h"
#include "host/target/pmu.h"
#include "x86/error.h"

#define MIN_PERIOD_NS (NS_PER_S / EVENT_MAX_HZ)
#define TIMER_ADVICE "Use '--event timer' to sample by time, or run 'tprof-vm doctor'."

bool event_check_names(char *const *names, GError **error)
{
	struct event_name parsed;

	for (size_t i = 0; names[i]; i++) {
		if (i == FORMAT_MAX_EVENTS)
			return fail(error, "there are more than %d events", FORMAT_MAX_EVENTS);
		if (g_strv_contains((const char *const *)names + i + 1, names[i]))
			return fail(error, "the event '%s' is given twice", names[i]);
		if (!event_name_parse(names[i], &parsed, error))
			return false;
	}
	return true;
}

static void set_sampling(struct event_name *name, const struct event_request *request)
{
	struct perf_event_attr *attr = &name->attr;

	event_name_set_counting(name);
	attr->sample_type = PERF_SAMPLE_IP | PERF_SAMPLE_PERIOD;
	attr->freq = !request->period;
	attr->sample_period = request->period ?: request->hz ?: request->default_hz;
	attr->wakeup_events = 1;
}

char *event_explain_errno(int number, const struct perf_event_attr *attr)
{
	if (number == EACCES || number == EPERM)
		return g_strdup(
			"the host does not let this user count guest kernel code\n"
			"Run 'sudo sysctl kernel.perf_event_paranoid=1', or grant CAP_PERFMON.");
	if (number == EINVAL && attr->freq && attr->sample_freq > EVENT_DEFAULT_HZ)
		return g_strdup("the host refuses that rate\n"
				"Lower -F, or raise the sysctl kernel.perf_event_max_sample_rate.");
	if (number == ENOENT || number == EOPNOTSUPP || number == EINVAL || number == ENODEV)
		return g_strdup_printf("this CPU cannot %s it\n'tprof-vm list' shows what it can.",
				       attr->sample_period ? "sample" : "count");
	if (number == EMFILE)
		return g_strdup(
			"too many files are open\nGive fewer events, or raise 'ulimit -n'.");
	return g_strdup_printf("perf_event_open failed: %s\nRun 'tprof-vm doctor'.",
			       g_strerror(number));
}

/* Returns why it cannot be counted, or NULL. */
static char *try_perf(struct event *event, struct event_name *name,
		      const struct event_request *request, struct event_plan *plan)
{
	const struct pmu *only;
	struct pmu_list pmus;

	if (request->no_counters)
		return g_strdup(request->no_counters);
	pmu_list_read(&pmus, PMU_SYSFS);
	if (name->source == EVENT_HARDWARE && !pmus.count)
		return g_strdup(PMU_MISSING);
	set_sampling(name, request);
	only = pmu_spread(&pmus, &name->attr, event);
	for (unsigned i = 0; i < event->attr_count; i++) {
		OWNED_FD fd = counter_open_fd(&event->attrs[i], 0);

		if (fd < 0)
			return event_explain_errno(errno, &event->attrs[i]);
	}
	if (only && plan->pinned_to && strcmp(plan->pinned_to, only->name) != 0)
		return g_strdup("another event keeps the vCPUs on a different kind of core\n"
				"Record the two in separate runs.");
	if (only && !plan->pinned_to) {
		plan->pinned_to = g_strdup(only->name);
		plan->pinned_cpus = only->cpus;
	}
	return NULL;
}

static bool use_cpu_clock(struct event_plan *plan, struct event *event,
			  const struct event_name *wanted, const struct event_request *request,
			  GError **error)
{
	g_autofree char *obstacle = NULL;
	struct event_name name;

	event->used = g_strconcat("cpu-clock",
				  !wanted->user	  ? ":k" :
				  !wanted->kernel ? ":u" :
						    "",
				  NULL);
	event->fallback = event->fallback ?: g_strdup("the timer has to pause the guest");
	event->source = EVENT_SOFTWARE;
	if (!event_name_parse(event->used, &name, error))
		return false;
	obstacle = try_perf(event, &name, request, plan);
	return !obstacle || fail(error, "cannot count 'cpu-clock': %s", obstacle);
}

static bool plan_event(struct event_plan *plan, struct event *event,
		       const struct event_request *request, GError **error)
{
	uint32_t bit = 1U << (event - plan->events);
	struct event_name name;

	if (!event_name_parse(event->requested, &name, error))
		return false;
	event->source = name.source;
	if (name.source >= EVENT_PROBE) {
		if (!name.user || !name.kernel)
			return fail(error, "'%s' takes no :u or :k", event->requested);
		event->used = g_strdup(name.canonical ?: event->requested);
		event->probe = name.probe;
		/* Sums by caller or by path would be wrong with hits left out. */
		event->period = name.probe == PROBE_CALLS || name.probe == PROBE_OFF_CPU ? 1 :
				request->period						 ?:
											   1;
		plan->exact_events |= bit;
		return true;
	}

	if (name.source != EVENT_HARDWARE && request->period) {
		if (request->period < MIN_PERIOD_NS || request->period > NS_PER_S)
			return fail(error,
				    "the period of '%s' is in nanoseconds, from %" PRIu64
				    " to %" PRIu64 "\n"
				    "Give another -c, or a rate with -F.",
				    event->requested, MIN_PERIOD_NS, NS_PER_S);
		plan->timer_period_ns = request->period;
	}
	if (name.source != EVENT_TIMER)
		event->fallback = try_perf(event, &name, request, plan);
	if (event->fallback && (request->strict || !name.measures_time))
		return fail(error, "cannot count '%s': %s\n" TIMER_ADVICE, event->requested,
			    event->fallback);
	if (event->fallback)
		event->source = EVENT_TIMER;
	if (event->source != EVENT_HARDWARE) {
		plan->kernel_only_events |= name.user ? 0 : bit;
		plan->user_only_events |= name.kernel ? 0 : bit;
	}
	if (event->source != EVENT_TIMER) {
		event->used = g_strdup(event->requested);
		return true;
	}
	if (request->no_timer) {
		/* A count of events is no number of nanoseconds. */
		struct event_request timed = *request;

		timed.period = name.source == EVENT_HARDWARE ? 0 : request->period;
		return use_cpu_clock(plan, event, &name, &timed, error);
	}
	event->used = g_strdup(!name.user ? "timer:k" : !name.kernel ? "timer:u" : "timer");
	event->attr_count = 0;
	plan->timer_events |= bit;
	return true;
}

bool event_plan_make(struct event_plan *plan, const struct event_request *request, GError **error)
{
	*plan = (struct event_plan){ .timer_period_ns =
					     NS_PER_S / (request->hz ?: request->default_hz) };
	if (!event_check_names(request->names, error))
		return false;
	for (char *const *name = request->names; *name; name++) {
		struct event *event = &plan->events[plan->count++];
		struct event_request own = *request;

		event->requested = g_strdup(*name);
		own.period = (request->periods ? request->periods[name - request->names] : 0) ?:
				     request->period;
		if (!plan_event(plan, event, &own, error))
			return false;
	}
	return true;
}

void event_plan_clear(struct event_plan *plan)
{
	for (unsigned i = 0; i < plan->count; i++) {
		g_free(plan->events[i].requested);
		g_free(plan->events[i].used);
		g_free(plan->events[i].fallback);
	}
	g_free(plan->pinned_to);
	*plan = (struct event_plan){ 0 };
}

uint32_t event_plan_events(const struct event_plan *plan, enum event_source source)
{
	uint32_t events = 0;

	for (unsigned i = 0; i < plan->count; i++)
		events |= (uint32_t)(plan->events[i].source == source) << i;
	return events;
}

uint32_t event_plan_probes(const struct event_plan *plan, enum event_probe probe)
{
	uint32_t events = 0;

	for (unsigned i = 0; i < plan->count; i++)
		events |= (uint32_t)(plan->events[i].probe == probe) << i;
	return events;
}

char *event_obstacle(const char *name)
{
	const struct event_request request = { .default_hz = EVENT_DEFAULT_HZ };
	g_autoptr(GError) error = NULL;
	struct event_plan plan = { 0 };
	struct event_name parsed;
	char *obstacle = NULL;

	if (!event_name_parse(name, &parsed, &error))
		return g_strdup(error->message);
	if (parsed.source != EVENT_TIMER && parsed.source < EVENT_PROBE)
		obstacle = try_perf(&plan.events[0], &parsed, &request, &plan);
	event_plan_clear(&plan);
	return obstacle;
}
