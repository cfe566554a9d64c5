#include "host/session/describe.h"

#include <cpuid.h>
#include <sys/utsname.h>

#include "base/clock.h"
#include "host/model/parameters.h"

static void add_host(json_object *host, const struct guest *guest)
{
	unsigned brand[13] = { 0 };
	struct utsname system;

	for (unsigned i = 0, *words = brand; i < 3; i++, words += 4)
		__get_cpuid(0x80000002 + i, &words[0], &words[1], &words[2], &words[3]);
	info_set_string(host, "cpu", g_strstrip((char *)brand));
	if (uname(&system) == 0)
		info_set_string(host, "release", system.release);
	info_set_string(host, "vmscape", guest->sample_cost.vmscape);
}

static void add_event(json_object *object, const struct event *event, const struct event_plan *plan,
		      const struct guest *guest)
{
	const struct perf_event_attr *attr = &event->attrs[0];
	bool by_model = (event->class->traits & TRAIT_DURATIONS) && guest->clock == CLOCK_OF_MODEL;

	info_set_string(object, "requested", event->requested);
	info_set_string(object, "used", event->used);
	info_set_string(object, "unit", event->class->unit);
	info_set_string(object, "fallback", event->fallback);
	info_set_number(
		object, "traits",
		event->class->traits | (by_model ? TRAIT_REPEATABLE : 0) |
			(event->class->exact || event->model_period ? 0 : guest->sample_traits));
	if (event->class->exact)
		json_object_object_add(object, "exact", json_object_new_boolean(true));
	if (event->class->exact)
		info_set_number(object, "period", event->period);
	else if (event->model_period)
		info_set_number(object, "period", event->model_period);
	else if (event->class->need == NEED_TIMER)
		info_set_number(object, "hz",
				(NS_PER_S + plan->timer_period_ns / 2) / plan->timer_period_ns);
	else
		info_set_number(object, attr->freq ? "hz" : "period", attr->sample_period);
	if (event->model_period)
		info_set_number(object, "stack_period", event->model_period);
	if (event->class->need == NEED_MODEL && event->model_count == MODEL_CYCLES)
		info_set_number(object, "per_second", MODEL_HZ);
}

json_object *describe_start(const struct guest *guest, const struct event_plan *plan,
			    const GPtrArray *notes)
{
	json_object *info = json_object_new_object(), *events = info_add_array(info, "events");

	info_set_string(info, "program", "tprof-vm " TPROF_VM_VERSION);
	info_set_number(info, "started", (uint64_t)time(NULL));
	info_set_string(info, "accel", guest->accel);
	add_host(info_add_object(info, "host"), guest);
	for (unsigned i = 0; i < plan->count; i++)
		add_event(info_append_object(events), &plan->events[i], plan, guest);
	info_set_strings(info, "notes", (char **)notes->pdata, notes->len);
	guest->ops->describe(guest, info);
	return info;
}

void describe_end(json_object *info, const struct session_result *result, const GPtrArray *notes)
{
	info_set_string(info, "end", session_end_name(result->end));
	info_set_number(info, "sampled_ns", result->sampled_ns);
	if (result->phase_ns && json_object_object_length(result->phase_ns))
		json_object_object_add(info, "phase_ns", json_object_get(result->phase_ns));
	if (result->end == SESSION_COMMAND_ENDED)
		info_set_number(info, "exit_code", (uint64_t)result->code);
	if (result->faults.are_counted) {
		json_object *run = info_add_object(info, "run");

		info_set_number(run, "oopses", result->faults.oopses);
		info_set_number(run, "warnings", result->faults.warnings);
	}
	info_set_strings(info, "notes", (char **)notes->pdata, notes->len);
}
