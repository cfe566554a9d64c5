#include "host/event/event.h"

#include <inttypes.h>

#include "base/error.h"
#include "host/event/counter.h"
#include "host/event/names.h"
#include "host/event/pmu.h"
#include "host/model/parameters.h"
#include "vmm/pmu.h"

#define MIN_PERIOD_NS (NS_PER_S / EVENT_MAX_HZ)
#define INSTRUCTIONS_PER_STACK 100000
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

bool event_names_need(char *const *names, enum event_need need)
{
	struct event_name parsed;

	for (; *names; names++)
		if (event_name_parse(*names, &parsed, NULL) && parsed.class->need == need)
			return true;
	return false;
}

/* @fallback stands in if the sysctl cannot be read. */
static int64_t read_sysctl(const char *name, int64_t fallback)
{
	g_autofree char *text = pmu_read_attribute("/proc/sys", "kernel", name);

	return text ? g_ascii_strtoll(text, NULL, 10) : fallback;
}

/* The host kernel lowers it by itself, when its interrupts take long. */
static uint64_t highest_rate(void)
{
	return (uint64_t)read_sysctl("perf_event_max_sample_rate", EVENT_MAX_HZ);
}

static void set_sampling(struct event_name *name, const struct event_request *request)
{
	struct perf_event_attr *attr = &name->attr;

	event_name_set_counting(name);
	attr->sample_type = PERF_SAMPLE_IP | PERF_SAMPLE_PERIOD;
	attr->freq = !request->period;
	/*
	 * To keep a rate, perf changes the period and may cut one short, and on Intel it reports
	 * the next. So the counter itself is read. A clock's period never changes.
	 */
	if (attr->freq && name->class->hardware)
		attr->sample_type |= PERF_SAMPLE_READ;
	attr->sample_period = request->period	  ?:
				      request->hz ?:
						    MIN(request->default_hz, highest_rate());
	attr->wakeup_events = 1;
}

char *event_explain_errno(int number, const struct perf_event_attr *attr)
{
	/* Above 2 is a level of Debian's and Ubuntu's, which CAP_PERFMON does not pass. */
	if (number == EACCES || number == EPERM)
		return g_strdup_printf(
			"the host does not let this user count guest kernel code\n"
			"Run 'sudo sysctl kernel.perf_event_paranoid=1', or grant %s.",
			read_sysctl("perf_event_paranoid", 2) > 2 ? "CAP_SYS_ADMIN" :
								    "CAP_PERFMON");
	if (number == EINVAL && attr->freq && attr->sample_freq > highest_rate())
		return g_strdup_printf("the host allows at most %" PRIu64 " samples a second\n"
				       "Lower -F, or raise the sysctl "
				       "kernel.perf_event_max_sample_rate.",
				       highest_rate());
	if (number == EOPNOTSUPP && attr->exclude_host && pmu_is_mediated())
		return g_strdup(
			"a guest on this host has the PMU to itself, by KVM's mediated PMU\n"
			"End such guests, or load KVM with enable_mediated_pmu=N.");
	if (pmu_errno_is_absence(number))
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
	struct pmu_list pmus;
	unsigned lacking;

	pmu_list_read(&pmus, PMU_SYSFS);
	if (name->class->hardware && !pmus.count)
		return g_strdup(PMU_MISSING);
	set_sampling(name, request);
	lacking = pmu_spread(&pmus, &name->attr, event);
	for (unsigned i = 0; i < event->attr_count; i++) {
		OWNED_FD fd = counter_open(&event->attrs[i], 0, -1);

		if (fd < 0)
			return event_explain_errno(errno, &event->attrs[i]);
	}
	return pinning_add(&plan->pinning, &pmus, lacking) ? NULL : g_strdup(PINNING_CONFLICT);
}

/* Makes @event one of @name. Returns why this guest cannot have that, or NULL. */
static char *try_name(struct event *event, struct event_name *name,
		      const struct event_request *request, struct event_plan *plan)
{
	enum event_need need = name->class->need;

	event->class = name->class;
	event->attr_count = 0;
	if (request->missing && request->missing[need])
		return g_strdup(request->missing[need]);
	return need == NEED_COUNTERS ? try_perf(event, name, request, plan) : NULL;
}

static bool plan_exact(struct event_plan *plan, struct event *event, struct event_name *name,
		       const struct event_request *request, GError **error)
{
	g_autofree char *unsupported = try_name(event, name, request, plan);

	if (!name->user || !name->kernel)
		return fail(error, "'%s' takes no :u or :k", event->requested);
	event->used = g_strdup(event->class->name ?: event->requested);
	event->period = event->class->every_hit ? 1 : MAX(request->period, 1);
	if (event->class->need == NEED_INSTRUCTION_CLOCK) {
		event->model_count = MODEL_INSTRUCTIONS;
		event->model_period = INSTRUCTIONS_PER_STACK;
	}
	if (unsupported)
		return fail(error, "%s", unsupported);
	if (event->class->alone && request->names[1])
		return fail(error,
			    "'%s' goes with no other event and no probe\n"
			    "Record the others in a run of their own.",
			    event->used);
	if (event->class->alone && (request->period > 1 || request->hz))
		return fail(error,
			    "'%s' counts every instruction, and has no rate\n"
			    "Leave --period and --freq out.",
			    event->used);
	return true;
}

static char *with_modes(const char *bare, const struct event_name *name)
{
	return g_strconcat(bare, !name->user ? ":k" : !name->kernel ? ":u" : "", NULL);
}

/* The model's clock is the guest's, on which the host's timer would make no sense. */
static const char *model_unsupported_reason(const struct event_request *request)
{
	struct event_name name;

	if (request->missing && request->missing[NEED_MODEL])
		return request->missing[NEED_MODEL];
	for (char *const *other = request->names; *other; other++)
		if (event_name_parse(*other, &name, NULL) && !name.class->exact &&
		    strcmp(name.class->unit, "ns") == 0)
			return "the model goes with no event by time\nRecord the two in separate "
			       "runs.";
	return NULL;
}

static void plan_modelled(struct event *event, const struct event_name *name,
			  const struct event_request *request)
{
	const struct modelled_event *row = name->modelled;
	g_autofree char *bare = g_strconcat(MODELLED_PREFIX, row->name, NULL);

	event->class = &modelled_class;
	event->used = with_modes(bare, name);
	event->model_count = row->count;
	if (request->totals_only)
		event->model_period = UINT32_MAX;
	else if (request->hz && row->count == MODEL_CYCLES)
		event->model_period = MODEL_HZ / request->hz;
	else
		event->model_period = request->period ?: row->period;
}

static bool plan_stand_in(struct event_plan *plan, struct event *event,
			  const struct event_name *wanted, const struct event_request *request,
			  GError **error)
{
	for (const char *const *bare = wanted->class->stand_ins;; bare++) {
		g_autofree char *used = with_modes(*bare, wanted);
		struct event_request own = *request;
		g_autofree char *unsupported = NULL;
		struct event_name name;

		if (!event_name_parse(used, &name, error))
			return false;
		/* A count of events is no number of nanoseconds. */
		if (strcmp(name.class->unit, wanted->class->unit) != 0)
			own.period = 0;
		unsupported = try_name(event, &name, &own, plan);
		if (!unsupported) {
			event->used = g_steal_pointer(&used);
			return true;
		}
		if (!bare[1])
			return fail(error, "cannot count '%s': %s", *bare, unsupported);
	}
}

static bool plan_sampled(struct event_plan *plan, struct event *event, struct event_name *name,
			 const struct event_request *request, GError **error)
{
	bool is_timer = name->class->need == NEED_TIMER;

	if (request->period && strcmp(name->class->unit, "ns") == 0) {
		if (request->period < MIN_PERIOD_NS || request->period > NS_PER_S)
			return fail(error,
				    "the period of '%s' is in nanoseconds, from %" PRIu64
				    " to %" PRIu64 "\n"
				    "Give another -c, or a rate with -F.",
				    event->requested, MIN_PERIOD_NS, NS_PER_S);
		plan->timer_period_ns = request->period;
	}
	if (request->period && request->period < name->class->least_period)
		return fail(error,
			    "with a sample every %" PRIu64 " of '%s', the guest would hardly run\n"
			    "Give a period of %" PRIu64 " or more.",
			    request->period, event->requested, name->class->least_period);
	event->fallback = try_name(event, name, request, plan);
	if (name->class == &modelled_class && model_unsupported_reason(request))
		return fail(error, "cannot count '%s': %s", event->requested,
			    model_unsupported_reason(request));
	if (name->class == &modelled_class ||
	    (event->fallback && name->modelled && !request->strict &&
	     !model_unsupported_reason(request))) {
		plan_modelled(event, name, request);
		return true;
	}
	if (name->precise)
		return fail(error,
			    "'%s' cannot be precise in a guest: KVM turns the host's PEBS off "
			    "there, and IBS cannot tell a guest from its host\n"
			    "Leave the p out. A sample then lands a few instructions late.",
			    event->requested);
	if (!event->fallback) {
		event->used =
			is_timer ? with_modes(name->class->name, name) : g_strdup(event->requested);
		return true;
	}
	/* Who asks for the timer asks for time, which its stand-in measures too. */
	if (!name->class->stand_ins || (request->strict && !is_timer))
		return fail(error, "cannot count '%s': %s\n" TIMER_ADVICE "%s%s%s",
			    event->requested, event->fallback,
			    name->modelled ? "\nThe emulator has a model of it: '" MODELLED_PREFIX :
					     "",
			    name->modelled ? name->modelled->name : "", name->modelled ? "'." : "");
	return plan_stand_in(plan, event, name, request, error);
}

static bool plan_event(struct event_plan *plan, struct event *event,
		       const struct event_request *request, GError **error)
{
	uint32_t bit = 1U << (event - plan->events);
	struct event_rules *rules = &plan->rules;
	struct event_name name;

	if (!event_name_parse(event->requested, &name, error) ||
	    !(name.class->exact ? plan_exact : plan_sampled)(plan, event, &name, request, error))
		return false;
	plan->timer_events |= event->class->need == NEED_TIMER ? bit : 0;
	rules->exact |= event->class->exact || event->model_period ? bit : 0;
	/* A timed call meets the filter as it begins; see latency.c. */
	rules->filtered |=
		event->class->probe && !(event->class->traits & TRAIT_DURATIONS) ? bit : 0;
	rules->kernel_only |= name.user ? 0 : bit;
	rules->user_only |= name.kernel ? 0 : bit;
	rules->leaves_only |=
		request->leaves_only && !(event->class->traits & TRAIT_HITS) ? bit : 0;
	rules->periods[event - plan->events] = event->period;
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
	*plan = (struct event_plan){ 0 };
}

uint32_t event_plan_events(const struct event_plan *plan, enum event_need need)
{
	uint32_t events = 0;

	for (unsigned i = 0; i < plan->count; i++)
		events |= (uint32_t)(plan->events[i].class->need == need) << i;
	return events;
}

struct rules *event_plan_probes(const struct event_plan *plan, const struct kernel *kernel,
				const struct event_globs *globs, GError **error)
{
	OWNED(rules) rules = rules_new(kernel, plan->count);

	for (unsigned i = 0; i < plan->count; i++) {
		const struct event_class *class = plan->events[i].class;
		const struct probe_event event = { class->probe, i, plan->events[i].used,
						   .traits = class->traits };

		if (class->probe && !rules_add_event(rules, &event, error))
			return NULL;
		for (const struct event_globs *row = globs; row->class; row++)
			for (char *const *glob = row->patterns;
			     row->class == class && glob && *glob; glob++)
				rules_add(rules, &event, *glob, *glob);
	}
	return g_steal_pointer(&rules);
}

bool event_plan_has_hardware(const struct event_plan *plan)
{
	for (unsigned i = 0; i < plan->count; i++)
		if (plan->events[i].class->hardware)
			return true;
	return false;
}

char *event_unsupported_reason(const char *name)
{
	const struct event_request request = { .default_hz = EVENT_DEFAULT_HZ };
	g_autoptr(GError) error = NULL;
	struct event_plan plan = { 0 };
	struct event_name parsed;

	if (!event_name_parse(name, &parsed, &error))
		return g_strdup(error->message);
	return try_name(&plan.events[0], &parsed, &request, &plan);
}
