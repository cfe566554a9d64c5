#include "host/probe/rules.h"

#include "host/profile/text.h"
#include "symbols/inlined.h"
#include "symbols/tracepoints.h"
#include "x86/error.h"

#define SYSTEM_CALL_ENTRY "syscalls:sys_enter_"

/* The agent tells of a module only once it has run. */
#define HIDDEN_MODULES                                                                        \
	"this kernel's modules cannot be probed\nThat needs BTF and CONFIG_KALLSYMS_ALL, or " \
	"--vmlinux with debug data."

bool rule_matches(const struct rule *rule, const char *module, const char *symbol)
{
	const char *suffix = strchr(symbol, '.');
	char base[256];

	if ((rule->module && !g_pattern_match_simple(rule->module, module)) ||
	    (suffix && strstr(suffix, ".cold")))
		return false;
	if (suffix && !strchr(rule->glob, '.')) {
		if (strstr(suffix, ".part"))
			return false;
		g_strlcpy(base, symbol, MIN((size_t)(suffix - symbol) + 1, sizeof(base)));
		symbol = base;
	}
	/* Most names differ from the first letter on, and a pattern is slow to set up. */
	return (symbol[0] == rule->glob[0] || strchr("*?", rule->glob[0])) &&
	       g_pattern_match_simple(rule->glob, symbol);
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
	const char *colon = strchr(pattern, ':');
	struct rule rule = {
		.given = g_strdup(given),
		.module = colon ? g_strndup(pattern, (size_t)(colon - pattern)) : NULL,
		.glob = g_strdup(colon ? colon + 1 : pattern),
		.event = event,
	};

	g_array_append_val(rules->rules, rule);
	return rules_at(rules, rules->rules->len - 1);
}

static bool add_tracepoint(struct rules *rules, const char *name, unsigned event,
			   const struct kernel *kernel, GError **error)
{
	g_autoptr(GPtrArray) known = NULL;
	g_autofree char *function = NULL;
	struct text_nearest nearest = { .wanted = name };

	if (g_str_has_prefix(name, SYSTEM_CALL_ENTRY)) {
		function =
			g_strconcat("vmlinux:__x64_sys_", name + strlen(SYSTEM_CALL_ENTRY), NULL);
		add(rules, name, function, event);
		return true;
	}
	known = tracepoints_list(kernel, error);
	if (!known)
		return false;
	if (g_ptr_array_find_with_equal_func(known, name, g_str_equal, NULL)) {
		function = g_strconcat("vmlinux:" TRACEPOINT_ITERATOR, strchr(name, ':') + 1, NULL);
		add(rules, name, function, event);
		g_ptr_array_add(rules->tracepoints, g_strdelimit(g_strdup(name), ":", '/'));
		return true;
	}
	for (guint i = 0; i < known->len; i++)
		text_nearest_offer(&nearest, known->pdata[i]);
	return fail(error,
		    "unknown event '%s': this kernel has no such tracepoint\n%s%s%s'tprof-vm list "
		    "--kernel IMAGE' shows them.",
		    name, nearest.name[0] ? "Did you mean '" : "", nearest.name,
		    nearest.name[0] ? "'? " : "");
}

static bool add_event(struct rules *rules, const struct event_plan *plan, unsigned index,
		      char *const *globs, const struct kernel *kernel, GError **error)
{
	const char *name = plan->events[index].used;

	switch (plan->events[index].probe) {
	case PROBE_CALLS:
		for (; globs && *globs; globs++)
			add(rules, *globs, *globs, index);
		return true;
	case PROBE_FUNCTION:
		add(rules, name + strlen(EVENT_PROBE_PREFIX), name + strlen(EVENT_PROBE_PREFIX),
		    index);
		return true;
	case PROBE_FAULTS:
		add(rules, name, "vmlinux:handle_mm_fault", index);
		return true;
	case PROBE_SWITCHES:
	case PROBE_OFF_CPU:
		add(rules, name, "vmlinux:finish_task_switch", index);
		return true;
	case PROBE_TRACEPOINT:
		return add_tracepoint(rules, name, index, kernel, error);
	default:
		return true;
	}
}

struct rules *rules_make(const struct event_plan *plan, char *const *globs,
			 const struct kernel *kernel, GError **error)
{
	OWNED(rules) rules = g_new(struct rules, 1);

	rules->rules = g_array_new(false, false, sizeof(struct rule));
	rules->tracepoints = g_ptr_array_new_with_free_func(g_free);
	g_array_set_clear_func(rules->rules, clear_rule);
	for (unsigned i = 0; i < plan->count; i++)
		if (!add_event(rules, plan, i, globs, kernel, error))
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

		if (is_in_kernel(rule, kernel->symtab))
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
	g_free(rules);
}
