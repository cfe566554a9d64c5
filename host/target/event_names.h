/* The names of events: perf's generic ones, raw codes, and those of libpfm4 for this CPU. */
#pragma once

#include "host/target/event.h"

struct event_name {
	enum event_source source;
	enum event_probe probe;
	const char *canonical; /* of an exact event with a fixed name */
	bool user;
	bool kernel;
	bool measures_time; /* so that the timer is an honest stand-in */
	struct perf_event_attr attr;
};

/* @name may end in ":u", ":k" or ":uk". */
bool event_name_parse(const char *name, struct event_name *parsed, GError **error);

/* Makes its attr one that counts in the guest, once it is enabled. */
void event_name_set_counting(struct event_name *name);

typedef void event_name_visitor(void *context, const char *group, const char *name,
				const char *description);

/* With @models, also the events of this CPU's model. */
void event_names_each(bool models, event_name_visitor *visit, void *context);
