/* Which functions a run probes, and what a hit in each stands for. */
#pragma once

#include "host/event/event.h"
#include "symbols/debug/debug_file.h"

struct rule {
	char *given;  /* as the user wrote it */
	char *module; /* a glob; NULL for any code */
	char *glob;
	uint64_t offset;	 /* of the instruction in the function */
	uint64_t link_address;	 /* if not 0, of the one function that is meant */
	const char *unsupported; /* of a site that it matched, or NULL */
	unsigned event;
	bool is_optional; /* it need match nothing */
	bool is_spin;
	bool matched;
	bool placed;
	const struct symtab *module_symbols; /* of the first code that @module matched */
};

struct rules {
	GArray *rules;
	GPtrArray *tracepoints;	    /* of char *, as globs: init has to switch them on */
	struct debug_search search; /* for the types and the inlined copies of the functions */
};

/* @globs are those of the event "calls". */
struct rules *rules_make(const struct event_plan *plan, char *const *globs,
			 const struct kernel *kernel, GError **error);
/* Adds the functions of the events "latency" and "graph". Either list may be NULL. */
void rules_add_timed(struct rules *rules, const struct event_plan *plan, char *const *latency,
		     char *const *graph);
void rules_free(struct rules *rules);
DEFINE_OWNED(rules);

struct rule_modules {
	bool may_come; /* the guest may load some */
	bool hidden;   /* the host cannot find them in its memory */
};

/* Refuses what @kernel does not have, unless the guest may yet load a module that does. */
bool rules_check(const struct rules *rules, const struct kernel *kernel,
		 struct rule_modules modules, GPtrArray *notes, GError **error);

static inline struct rule *rules_at(const struct rules *rules, guint index)
{
	return &g_array_index(rules->rules, struct rule, index);
}

/*
 * The compiler's copies, such as f.isra.0, match as f. The parts that it splits off do not. A glob
 * with "::" is for demangled names.
 */
bool rule_matches(const struct rule *rule, const char *module, const char *symbol);

/* The guest has loaded @module. Its @symtab must outlive any call of the next. */
void rules_note_code(struct rules *rules, const char *module, const struct symtab *symtab);

/* Fails with what may have been meant. */
bool rule_fail_unmatched(const struct rule *rule, const struct kernel *kernel, GError **error);
