/* Which samples of a recording a view is about: one event, through filters. */
#pragma once

#include "host/profile/calltree.h"
#include "host/profile/recording.h"

/* A sample must pass each filter that is set, and passes a list if it matches any item of it. */
struct selection {
	const char *event; /* as requested or as used; NULL for the first */
	char **tasks;	   /* names, with wildcards, or pids or tids */
	char **vcpus;
	char **modules;	 /* of the sampled instruction */
	char **contexts; /* task, softirq, hardirq, nmi, irqs-off, user, kernel */
	char **phases;
	const char *time; /* "FROM-TO" in seconds since the profile began; either may be left out */
	const char *filter; /* on the fields */
	const char *weight; /* a field to multiply each period by; a hit without it is dropped */
	/* Steal is the host's doing and in no share. This makes it a sample like any other. */
	bool counts_steal;
	/* A timed call weighs its whole duration, including that of the timed calls inside it. */
	bool whole_calls;
};

bool selection_check(const struct selection *selection, GError **error);
bool selection_filters(const struct selection *selection);

/* @selection has phases. */
bool selection_has_phase(const struct selection *selection, const char *name);

/* Appends a line that gives the filters as they are typed, if there are any. It is escaped. */
void selection_describe(const struct selection *selection, GString *out);

/* The index of the selected event among those of @recording. */
bool selection_find_event(const struct selection *selection, const struct recording *recording,
			  unsigned *event, GError **error);

bool selection_read(const struct selection *selection, const struct recording *recording,
		    sample_visitor *visit, void *context, GError **error);

#define SELECTION_ALL_EVENTS FORMAT_MAX_EVENTS

/*
 * The same for the @event with that index, from a chunk on. With @passed_over, it adds to that what
 * the filters have dropped of each event. It then also visits the steal of the selected vCPUs and
 * times, which a header shows apart.
 */
bool selection_read_from(const struct selection *selection, const struct recording *recording,
			 unsigned event, guint first_chunk, sample_visitor *visit, void *context,
			 struct tally *passed_over, GError **error);

/* The names that filters and sorting both go by. */
const char *sample_bucket(enum sample_state state);
const char *sample_context_name(enum task_context context);
const char *sample_module(const struct recording *recording, enum sample_state state,
			  uint32_t stack);
