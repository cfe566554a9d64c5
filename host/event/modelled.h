/* The events that the model gives, under the emulator. Their names are perf's, after a prefix. */
#pragma once

#include "host/event/event.h"

#define MODELLED_PREFIX "model-"

struct modelled_event {
	const char *name; /* without the prefix */
	enum model_count count;
	uint64_t period; /* by default */
};

extern const struct event_class modelled_class;
extern const struct modelled_event modelled_events[]; /* the last has no name */

/* By its name without the prefix. NULL if there is none. */
const struct modelled_event *modelled_find(const char *name);
