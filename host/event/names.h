/* The names of events: perf's generic ones, raw codes, and those of libpfm4 for this CPU. */
#pragma once

#include "host/event/modelled.h"

/* The events that options stand for. */
#define EVENT_CALLS "calls"
#define EVENT_LATENCY "latency"
#define EVENT_GRAPH "graph"
#define EVENT_OFF_CPU "off-cpu"

/* The class of any hardware event that has no row of its own. */
extern const struct event_class event_class_counter;

struct event_name {
	const struct event_class *class;
	const struct modelled_event *modelled; /* what the model has for it, or NULL */
	bool user;
	bool kernel;
	bool precise;
	struct perf_event_attr attr;
};

/* @name may end in perf's modifiers u, k, p and P. */
bool event_name_parse(const char *name, struct event_name *parsed, GError **error);

/* Makes its attr one that counts in the guest, once it is enabled. */
void event_name_set_counting(struct event_name *name);

typedef void event_name_visitor(void *context, const char *group, const char *name,
				const char *description);

/* With @models, also the events of this CPU's model. */
void event_names_each(bool models, event_name_visitor *visit, void *context);

/* What may follow "probe:". The groups are FUNCTION and OFFSET, or FILE and LINE. */
#define EVENT_OFFSET_PATTERN "^(.+)\\+(0x[[:xdigit:]]{1,8}|0|[1-9]\\d{0,8})$"
#define EVENT_LINE_PATTERN "^([-\\w./]+\\.[chS]):([1-9]\\d{0,8})$"
#define EVENT_RETURN_SUFFIX "%return"

/* Refuses what can match no function of any kernel or module. */
bool event_name_check_probe(const char *pattern, GError **error);
