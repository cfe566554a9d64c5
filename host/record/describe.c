#include "host/record/describe.h"

#include <cpuid.h>
#include <sys/utsname.h>

#include "host/attach/attachment.h"
#include "host/profile/clock.h"

static void add_strings(json_object *info, const char *key, char *const *strings, size_t count)
{
	json_object *list = info_add_array(info, key);

	for (size_t i = 0; i < count; i++)
		info_append_string(list, strings[i]);
}

static void add_host(json_object *host)
{
	unsigned brand[13] = { 0 };
	struct utsname system;

	for (unsigned i = 0, *words = brand; i < 3; i++, words += 4)
		__get_cpuid(0x80000002 + i, &words[0], &words[1], &words[2], &words[3]);
	info_set_string(host, "cpu", g_strstrip((char *)brand));
	if (uname(&system) == 0)
		info_set_string(host, "release", system.release);
}

static void add_event(json_object *object, const struct event *event, const struct event_plan *plan)
{
	const struct perf_event_attr *attr = &event->attrs[0];

	info_set_string(object, "requested", event->requested);
	info_set_string(object, "used", event->used);
	info_set_string(
		object, "unit",
		event->source >= EVENT_HARDWARE && event->probe != PROBE_OFF_CPU ? "events" : "ns");
	info_set_string(object, "fallback", event->fallback);
	if (event->source >= EVENT_PROBE)
		json_object_object_add(object, "exact", json_object_new_boolean(true));
	if (event->source >= EVENT_PROBE)
		info_set_number(object, "period", event->period);
	else if (event->source == EVENT_TIMER)
		info_set_number(object, "hz",
				(NS_PER_S + plan->timer_period_ns / 2) / plan->timer_period_ns);
	else
		info_set_number(object, attr->freq ? "hz" : "period", attr->sample_period);
}

json_object *describe_start(const struct target *target, const struct event_plan *plan)
{
	json_object *info = json_object_new_object(), *events = info_add_array(info, "events");

	info_set_string(info, "program", "tprof-vm " TPROF_VM_VERSION);
	info_set_number(info, "started", (uint64_t)time(NULL));
	info_set_string(info, "accel", target->accel);
	add_host(info_add_object(info, "host"));
	for (unsigned i = 0; i < plan->count; i++)
		add_event(info_append_object(events), &plan->events[i], plan);
	add_strings(info, "notes", (char **)target->notes->pdata, target->notes->len);
	return info;
}

static json_object *add_kernel(json_object *info, const struct kernel *kernel)
{
	json_object *object = info_add_object(info, "kernel");

	info_set_string(object, "release", kernel->release);
	info_set_string(object, "build_id", kernel->build_id);
	info_set_string(object, "image", kernel->path);
	info_set_string(object, "symbols",
			kernel->symtab->functions->len || !kernel->banner ? kernel->symbol_source :
									    "agent");
	info_set_string(object, "unwinder", kernel->orc ? "orc" : "frame-pointer");
	return object;
}

void describe_launch(json_object *info, const struct launch *launch, char *const *command)
{
	const struct machine *machine = &launch->machine;

	info_set_number(info, "vcpus", machine->cpus);
	info_set_number(info, "memory", machine->memory_size);
	info_set_string(add_kernel(info, machine->kernel), "command_line", machine->command_line);
	if (command)
		add_strings(info, "command", command, g_strv_length((char **)command));
	add_strings(info, "debug_places", (char **)launch->debug_places->pdata,
		    launch->debug_places->len);
}

void describe_attachment(json_object *info, const struct attachment *attachment)
{
	const struct domain *domain = attachment->domain;
	json_object *attach = info_add_object(info, "attach");

	info_set_number(info, "vcpus", domain->vcpus);
	info_set_number(info, "memory", domain->memory_size);
	add_kernel(info, attachment_kernel(attachment));
	info_set_string(attach, "domain", domain->name);
	info_set_string(attach, "mode", domain->gdb ? "stacks" : "no-stacks");
	info_set_string(attach, "memory", memory_obstacle(attachment->memory) ? "stub" : "direct");
	info_set_number(attach, "setup_pause_ns", attachment->setup_pause_ns);
	if (domain->gdb && attachment->options->max_pause > 0)
		json_object_object_add(attach, "max_pause",
				       json_object_new_double(attachment->options->max_pause));
}

void describe_end(json_object *info, const struct session_result *result, const GPtrArray *notes)
{

	info_set_string(info, "end", session_end_name(result->end));
	info_set_number(info, "sampled_ns", result->sampled_ns);
	if (result->end == SESSION_COMMAND_ENDED)
		info_set_number(info, "exit_code", (uint64_t)result->code);
	add_strings(info, "notes", (char **)notes->pdata, notes->len);
}
