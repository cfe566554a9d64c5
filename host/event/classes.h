/* The classes of event that probes count. Each has a file of its own, with its operations. */
#pragma once

#include "host/event/event.h"
#include "host/probe/sites.h"

/* The events that options stand for. */
#define EVENT_CALLS "calls"
#define EVENT_LATENCY "latency"
#define EVENT_GRAPH "graph"
#define EVENT_OFF_CPU "off-cpu"

/* What follows the unit in such a class. The other arguments are its operations. */
#define PROBED(more_traits, ...)                                                 \
	.need = NEED_SITES, .exact = true, .traits = TRAIT_HITS | (more_traits), \
	.probe = &(const struct probe_ops)                                       \
	{                                                                        \
		__VA_ARGS__                                                      \
	}

/* A list that ends with NULL. */
#define NAMES(...) ((const char *const[]){ __VA_ARGS__, NULL })

/* A task enters it as it gets a CPU, with the task that has just left as the argument. */
#define SWITCH_SITE "vmlinux:finish_task_switch"

extern const struct event_class calls_class, contention_class, context_switches_class, graph_class,
	latency_class, off_cpu_class, page_faults_class, tracepoint_class, wakeups_class;

#define PROBE_PREFIX "probe:"

/* The class of the event "probe:PLACE", or NULL. */
const struct event_class *probe_class_of(const char *place, GError **error);

/* Refuses what can match no function of any kernel or module. */
bool probe_check_pattern(const char *pattern, GError **error);

/* The list_fields() of an event that has the arguments of its functions. */
void probe_list_arguments(const struct probe_event *event, GHashTable *names);
