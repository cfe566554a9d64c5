/* Which functions a run probes, and what a hit in each stands for. */
#pragma once

#include "host/probe/probe_event.h"
#include "symbols/debug/debug_file.h"

struct rule {
	char *given;  /* as the user wrote it */
	char *module; /* a glob; NULL for any code */
	char *glob;
	uint64_t offset;	 /* of the instruction in the function */
	uint64_t link_address;	 /* if not 0, of the one function that is meant */
	const char *unsupported; /* of a site that it matched, or NULL */
	unsigned event;
	bool is_optional;    /* it need match nothing */
	bool awaits_returns; /* the returns of its functions must be seen too */
	bool matched;
	bool placed;
	const struct symtab *module_symbols; /* of the first code that @module matched */
};

struct rules {
	const struct kernel *kernel;
	struct debug_search search; /* for the types and the inlined copies of the functions */

	unsigned event_count;			      /* in the run, with or without probes */
	struct probe_event events[FORMAT_MAX_EVENTS]; /* by their numbers there */
	uint32_t all_events;			      /* a bit for each that has probes */
	uint32_t typed_events;			      /* those that need signatures */
	bool needs_tasks;

	GArray *rules;
	GPtrArray *tracepoints;	       /* of char *, as globs: init has to switch them on */
	GByteArray *tracepoint_events; /* the number of the event of each */
};

struct rules *rules_new(const struct kernel *kernel, unsigned event_count);
void rules_free(struct rules *rules);
DEFINE_OWNED(rules);

/* Has its class add the rules of @event, of which only the first four members are set. */
bool rules_add_event(struct rules *rules, const struct probe_event *event, GError **error);

/* @pattern is GLOB or MODULE:GLOB. @given is what messages call it. The result is soon stale. */
struct rule *rules_add(struct rules *rules, const struct probe_event *event, const char *given,
		       const char *pattern);

/* A bit for each event that has one of @traits, or a rule that awaits returns. */
uint32_t rules_events_with(const struct rules *rules, unsigned traits);
uint32_t rules_awaiting_events(const struct rules *rules);

struct rule_modules {
	bool may_come; /* the guest may load some */
	bool hidden;   /* the host cannot find them in its memory */
};

/* Refuses what the kernel does not have, unless the guest may yet load a module that does. */
bool rules_check(const struct rules *rules, struct rule_modules modules, GPtrArray *notes,
		 GError **error);

static inline struct rule *rules_at(const struct rules *rules, guint index)
{
	return &g_array_index(rules->rules, struct rule, index);
}

/*
 * The compiler's copies, such as f.isra.0, match as f. The parts that it splits off do not. A glob
 * with "::" is for demangled names.
 */
bool rule_matches(const struct rule *rule, const char *module, const char *symbol);

/* Fails with what may have been meant. */
bool rule_fail_unmatched(const struct rule *rule, const struct kernel *kernel, GError **error);
