#include "host/probe/rules.h"

#include "base/error.h"
#include "base/text.h"
#include "host/event/names.h"
#include "host/probe/traces.h"
#include "symbols/debug/demangle.h"
#include "symbols/debug/inlined.h"
#include "symbols/debug/lines.h"

/* The agent tells of a module only once it has run. */
#define HIDDEN_MODULES                                                                        \
	"this kernel's modules cannot be probed\nThat needs BTF and CONFIG_KALLSYMS_ALL, or " \
	"--vmlinux with debug data."

static bool matches_glob(const char *glob, const char *name)
{
	/* Most names differ from the first letter on, and a pattern is slow to set up. */
	return (name[0] == glob[0] || strchr("*?", glob[0])) && g_pattern_match_simple(glob, name);
}

bool rule_matches(const struct rule *rule, const char *module, const char *symbol)
{
	const char *suffix = symbol + demangle_stem_length(symbol);
	g_autofree char *stem = NULL, *demangled = NULL;
	bool is_demangled = strstr(rule->glob, "::");

	if ((rule->module && !g_pattern_match_simple(rule->module, module)) ||
	    (strstr(suffix, ".cold") && !rule->link_address))
		return false;
	if (!*suffix && !is_demangled)
		return matches_glob(rule->glob, symbol);
	if (strchr(rule->glob, '.') && matches_glob(rule->glob, symbol))
		return true;
	if (strstr(suffix, ".part"))
		return false;
	stem = g_strndup(symbol, (size_t)(suffix - symbol));
	demangled = is_demangled ? demangle(stem) : NULL;
	return matches_glob(rule->glob, demangled ?: stem);
}

static bool names_a_module(const struct rule *rule)
{
	return rule->module && strcmp(rule->module, "vmlinux") != 0;
}

static bool is_in_kernel(const struct rule *rule, const struct symtab *symtab)
{
	for (guint i = 0; i < symtab->symbols->len; i++)
		if (symbol_is_text(symtab_symbol(symtab, i)) &&
		    rule_matches(rule, "vmlinux", symtab_name(symtab, symtab_symbol(symtab, i))))
			return true;
	return false;
}

/* Ends in a space, or is empty. */
static char *guess_name(const struct rule *rule, const struct symtab *symtab)
{
	struct text_nearest nearest = { .wanted = rule->glob };

	for (guint i = 0; i < symtab->functions->len; i++)
		text_nearest_offer(&nearest,
				   symtab_function_name(symtab, symtab_function(symtab, i)));
	return nearest.name[0] ? g_strdup_printf("Did you mean '%s'? ", nearest.name) :
				 g_strdup("");
}

bool rule_fail_unmatched(const struct rule *rule, const struct kernel *kernel, GError **error)
{
	g_autofree char *guess = NULL;

	if (names_a_module(rule) && !rule->module_symbols)
		return fail(error,
			    "no function matches '%s': the guest did not load that module\n"
			    "Load it in the command, and spell it as /proc/modules does.",
			    rule->given);
	guess = guess_name(rule, names_a_module(rule) ? rule->module_symbols : kernel->symtab);
	if (names_a_module(rule))
		return fail(error, "no function matches '%s'\n%sIt may have been inlined.",
			    rule->given, guess);
	if (inlined_in(kernel->debug_path, rule->glob))
		return fail(
			error,
			"cannot probe '%s': it is inlined wherever it is used, so it has no entry\n"
			"Probe a caller, or mark it noinline.",
			rule->given);
	return fail(error,
		    "no function matches '%s'\n%s%s\nOne of a module that the guest loads is "
		    "MODULE:GLOB.",
		    rule->given, guess,
		    kernel->debug_path ?
			    "" :
			    "It may have been inlined: with --vmlinux this can be told.");
}

void rules_note_code(struct rules *rules, const char *module, const struct symtab *symtab)
{
	for (guint i = 0; i < rules->rules->len; i++) {
		struct rule *rule = rules_at(rules, i);

		if (!rule->module_symbols && rule->module &&
		    g_pattern_match_simple(rule->module, module))
			rule->module_symbols = symtab;
	}
}

static void clear_rule(void *pointer)
{
	struct rule *rule = pointer;

	g_free(rule->given);
	g_free(rule->module);
	g_free(rule->glob);
}

static struct rule *add(struct rules *rules, const char *given, const char *pattern, unsigned event)
{
	const char *first = strchr(pattern, ':');
	const char *colon = first && first[1] != ':' ? first : NULL;
	struct rule rule = {
		.given = g_strdup(given),
		.module = colon ? g_strndup(pattern, (size_t)(colon - pattern)) : NULL,
		.glob = g_strdup(colon ? colon + 1 : pattern),
		.event = event,
	};

	g_array_append_val(rules->rules, rule);
	return rules_at(rules, rules->rules->len - 1);
}

static bool add_line(struct rules *rules, const char *place, unsigned event,
		     const struct kernel *kernel, GError **error)
{
	const char *colon = strrchr(place, ':');
	g_autofree char *file = g_strndup(place, (size_t)(colon - place));
	g_autoptr(GArray) addresses = NULL;
	guint before = rules->rules->len;

	if (!kernel->debug_path)
		return fail(error,
			    "cannot probe '%s': this kernel has no lines\nGive --vmlinux with "
			    "debug data.",
			    place);
	addresses = lines_find(kernel->debug_path, file, (int)g_ascii_strtoll(colon + 1, NULL, 10));
	for (guint i = 0; i < addresses->len; i++) {
		uint64_t address = g_array_index(addresses, uint64_t, i);
		const struct function *function = symtab_function_at(kernel->symtab, address);
		g_autofree char *name = NULL;
		struct rule *rule;

		if (!function || address < function->address)
			continue;
		name = g_strconcat("vmlinux:", symtab_function_name(kernel->symtab, function),
				   NULL);
		rule = add(rules, place, name, event);
		rule->link_address = function->address;
		rule->offset = address - function->address;
	}
	return rules->rules->len > before ||
	       fail(error,
		    "cannot probe '%s': no statement of the kernel starts on that line\n"
		    "'tprof-vm annotate' shows a function's lines. In a module, use "
		    "FUNCTION+OFFSET.",
		    place);
}

/* event_name_parse() has checked its form. */
static bool add_place(struct rules *rules, const char *place, unsigned event,
		      const struct kernel *kernel, GError **error)
{
	const char *plus = g_regex_match_simple(EVENT_OFFSET_PATTERN, place, G_REGEX_RAW, 0) ?
				   strrchr(place, '+') :
				   NULL;
	g_autofree char *function =
		g_strndup(place, plus ? (size_t)(plus - place) : strcspn(place, "%"));

	if (g_regex_match_simple(EVENT_LINE_PATTERN, place, G_REGEX_RAW, 0))
		return add_line(rules, place, event, kernel, error);
	add(rules, place, function, event)->offset = plus ? g_ascii_strtoull(plus + 1, NULL, 0) : 0;
	return true;
}

void rules_add_timed(struct rules *rules, const struct event_plan *plan, char *const *latency,
		     char *const *graph)
{
	for (unsigned i = 0; i < plan->count; i++) {
		unsigned traits = plan->events[i].class->traits;

		for (char *const *glob = traits & TRAIT_GRAPH ? graph : latency;
		     (traits & TRAIT_DURATIONS) && glob && *glob; glob++)
			add(rules, *glob, *glob, i);
	}
}

static bool add_event(struct rules *rules, const struct event_plan *plan, unsigned index,
		      char *const *globs, const struct kernel *kernel, GError **error)
{
	const struct event_class *class = plan->events[index].class;
	const char *name = plan->events[index].used;

	if (class->traits & TRAIT_DURATIONS)
		return true;
	if (class->traits & TRAIT_CALLS)
		for (; globs && *globs; globs++)
			add(rules, *globs, *globs, index);
	else if (class->prefix)
		return add_place(rules, name + strlen(class->prefix), index, kernel, error);
	else if (class->site)
		add(rules, name, class->site, index);
	if (class->second_site)
		add(rules, name, class->second_site, index)->is_optional = class->counts_faults;
	if (class->spin_site) {
		struct rule *rule = add(rules, name, class->spin_site, index);

		rule->is_optional = rule->is_spin = true;
	}
	return !class->tracer ||
	       traces_plan(&plan->events[index], kernel, rules->tracepoints, error);
}

struct rules *rules_make(const struct event_plan *plan, char *const *globs,
			 const struct kernel *kernel, GError **error)
{
	OWNED(rules) rules = g_new0(struct rules, 1);

	rules->rules = g_array_new(false, false, sizeof(struct rule));
	rules->tracepoints = g_ptr_array_new_with_free_func(g_free);
	rules->search = (struct debug_search){ .release = kernel->release, .quick = true };
	g_array_set_clear_func(rules->rules, clear_rule);
	for (unsigned i = 0; i < plan->count; i++)
		if (plan->events[i].class->need == NEED_SITES &&
		    !add_event(rules, plan, i, globs, kernel, error))
			return NULL;
	return g_steal_pointer(&rules);
}

bool rules_check(const struct rules *rules, const struct kernel *kernel,
		 struct rule_modules modules, GPtrArray *notes, GError **error)
{
	bool may_miss = false;

	for (guint i = 0; i < rules->rules->len; i++) {
		const struct rule *rule = rules_at(rules, i);
		bool may_wait = rule->module ? names_a_module(rule) : modules.may_come;

		if (rule->is_optional || is_in_kernel(rule, kernel->symtab))
			may_miss |= may_wait && modules.hidden;
		else if (!may_wait)
			return rule_fail_unmatched(rule, kernel, error);
		else if (modules.hidden)
			return fail(error, "no function matches '%s', as " HIDDEN_MODULES,
				    rule->given);
	}
	if (may_miss)
		g_ptr_array_add(notes, g_strdup(HIDDEN_MODULES));
	return true;
}

void rules_free(struct rules *rules)
{
	if (!rules)
		return;
	g_array_unref(rules->rules);
	g_ptr_array_unref(rules->tracepoints);
	g_strfreev((char **)rules->search.places);
	g_free(rules);
}
