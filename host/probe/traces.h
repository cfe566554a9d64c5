/*
 * The events that come of tracepoints. The guest's init switches each on and sends its format.
 * All of them then pass through one probed function, with a record.
 */
#pragma once

#include "host/event/event.h"
#include "host/profile/filter.h"
#include "host/sample/sampler.h"
#include "symbols/image/kernel.h"

/* Adds to @patterns what init is to switch on for @event. Refuses what @kernel cannot have. */
bool traces_plan(const struct event *event, const struct kernel *kernel, GPtrArray *patterns,
		 GError **error);

struct traces;

/* @filter may be NULL. */
struct traces *traces_new(const struct event_plan *plan, struct sampler *sampler,
			  const struct filter *filter);
void traces_free(struct traces *traces);

/* For the session's thread. @message is a name, a NUL and a format. */
bool traces_add_format(struct traces *traces, struct bytes message, GError **error);

/* Adds the fields that these events have to the set @names, which borrows them. */
void traces_list_fields(const struct traces *traces, GHashTable *names);

/* For the session's thread, as are the next two: makes samples of the waits that are under way. */
void traces_cut(struct traces *traces);

/* Waits that are under way count from now on. */
void traces_reset(struct traces *traces);

/* Forgets them, as their ends may not have been seen. */
void traces_restart(struct traces *traces);

/* Adds what a reader of the profile should know. */
void traces_add_notes(const struct traces *traces, GPtrArray *notes);

/* The vCPU has been entered, at the site of @event. */
void traces_hit(struct traces *traces, unsigned vcpu, unsigned event, const struct regs *regs);

/* The same for a hit of @tracepoint whose fields the vCPU has already. They are used up. */
void traces_use(struct traces *traces, unsigned vcpu, unsigned event, const char *tracepoint,
		const struct regs *regs);
