/* The names of events: perf's generic ones, raw codes, the model's, and libpfm4's for this CPU. */
#pragma once

#include "host/event/classes.h"

/* The events that the model gives (modelled.c) have perf's names, after this prefix. */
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

/* Those events, by libpfm4: models.c has them, and models_absent.c stands in for it. */
bool event_models_parse(const char *name, struct perf_event_attr *attr);
void event_models_each(event_name_visitor *visit, void *context);

/* What to tell a user who looks for one in a build that has none; else the empty string. */
extern const char event_models_absence[];
