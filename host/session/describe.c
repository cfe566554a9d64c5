/* The facts that a recording keeps about its run. */
#include <cpuid.h>
#include <sys/utsname.h>

#include "host/model/parameters.h"
#include "host/session/run_private.h"

static void add_host(struct run_facts *facts, const struct guest *guest)
{
	unsigned brand[13] = { 0 };
	struct utsname system;

	for (unsigned i = 0, *words = brand; i < 3; i++, words += 4)
		__get_cpuid(0x80000002 + i, &words[0], &words[1], &words[2], &words[3]);
	facts->host.cpu = facts_copy_text(facts, g_strstrip((char *)brand));
	if (uname(&system) == 0)
		facts->host.release = facts_copy_text(facts, system.release);
	facts->host.vmscape = guest->sample_cost.vmscape;
}

static void add_event(struct event_facts *facts, const struct event *event,
		      const struct event_plan *plan, const struct guest *guest)
{
	const struct perf_event_attr *attr = &event->attrs[0];
	bool by_model = (event->class->traits & TRAIT_DURATIONS) && guest->clock == CLOCK_OF_MODEL;

	facts->requested = event->requested;
	facts->used = event->used;
	facts->unit = event->class->unit;
	facts->fallback = event->fallback;
	facts->exact = event->class->exact;
	facts->traits = event->class->traits | (by_model ? TRAIT_REPEATABLE : 0) |
			(event->class->exact || event->model_period ? 0 : guest->sample_traits);
	if (event->class->exact)
		facts->period = event->period;
	else if (event->model_period)
		facts->period = event->model_period;
	else if (event->class->need == NEED_TIMER)
		facts->hz = (NS_PER_S + plan->timer_period_ns / 2) / plan->timer_period_ns;
	else if (attr->freq)
		facts->hz = attr->sample_freq;
	else
		facts->period = attr->sample_period;
	facts->stack_period = event->model_period;
	if (event->class->need == NEED_MODEL && event->model_count == MODEL_CYCLES)
		facts->per_second = MODEL_HZ;
}

struct run_facts *describe_start(const struct run *run)
{
	struct run_facts *facts = run_facts_new();
	const struct guest *guest = run->guest;

	facts->program = "tprof-vm " TPROF_VM_VERSION;
	facts->started = (uint64_t)time(NULL);
	facts->accel = guest->accel;
	add_host(facts, guest);
	facts->event_count = run->plan.count;
	for (unsigned i = 0; i < run->plan.count; i++)
		add_event(&facts->events[i], &run->plan.events[i], &run->plan, guest);
	facts->notes = facts_copy_texts(facts, run->notes);
	facts->sees_preemption = run->sees_preemption;
	facts->filter = run->options->filter;
	facts->debug = run->options->debug;
	guest->ops->describe(guest, facts);
	return facts;
}

void describe_end(struct run_facts *facts, const struct session_result *result,
		  const GPtrArray *notes)
{
	facts->end = session_end_name(result->end);
	facts->sampled_ns = result->sampled_ns;
	if (result->phase_ns && json_object_object_length(result->phase_ns))
		facts->phase_ns = result->phase_ns;
	facts->has_exit_code = result->end == SESSION_COMMAND_ENDED;
	facts->exit_code = facts->has_exit_code ? (uint64_t)result->code : 0;
	facts->has_run = result->faults.are_counted;
	facts->run = (struct fault_facts){ result->faults.oopses, result->faults.warnings };
	facts->notes = facts_copy_texts(facts, notes);
}
