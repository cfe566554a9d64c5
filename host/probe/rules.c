#include "host/probe/rules.h"

#include "base/error.h"
#include "base/text.h"
#include "symbols/debug/demangle.h"
#include "symbols/debug/inlined.h"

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

static void clear_rule(void *pointer)
{
	struct rule *rule = pointer;

	g_free(rule->given);
	g_free(rule->module);
	g_free(rule->glob);
}

struct rule *rules_add(struct rules *rules, const struct probe_event *event, const char *given,
		       const char *pattern)
{
	const char *first = strchr(pattern, ':');
	const char *colon = first && first[1] != ':' ? first : NULL;
	struct rule rule = {
		.given = g_strdup(given),
		.module = colon ? g_strndup(pattern, (size_t)(colon - pattern)) : NULL,
		.glob = g_strdup(colon ? colon + 1 : pattern),
		.event = event->number,
		.awaits_returns = event->ops->end_call,
	};

	g_array_append_val(rules->rules, rule);
	return rules_at(rules, rules->rules->len - 1);
}

struct rules *rules_new(const struct kernel *kernel, unsigned event_count)
{
	struct rules *rules = g_new0(struct rules, 1);

	rules->kernel = kernel;
	rules->search = (struct debug_search){ .release = kernel->release, .quick = true };
	rules->event_count = event_count;
	rules->rules = g_array_new(false, false, sizeof(struct rule));
	g_array_set_clear_func(rules->rules, clear_rule);
	rules->tracepoints = g_ptr_array_new_with_free_func(g_free);
	rules->tracepoint_events = g_byte_array_new();
	return rules;
}

bool rules_add_event(struct rules *rules, const struct probe_event *event, GError **error)
{
	rules->events[event->number] = *event;
	rules->all_events |= 1U << event->number;
	rules->typed_events |= (uint32_t)event->ops->needs_signatures << event->number;
	rules->needs_tasks |= event->ops->needs_tasks;
	for (const char *const *name = event->ops->functions; name && *name; name++)
		rules_add(rules, event, event->name, *name);
	return !event->ops->add_rules || event->ops->add_rules(event, rules, error);
}

uint32_t rules_events_with(const struct rules *rules, unsigned traits)
{
	uint32_t events = 0;

	for (unsigned i = 0; i < rules->event_count; i++)
		events |= (uint32_t) !!(rules->events[i].traits & traits) << i;
	return events;
}

uint32_t rules_awaiting_events(const struct rules *rules)
{
	uint32_t events = 0;

	for (guint i = 0; i < rules->rules->len; i++)
		events |= (uint32_t)rules_at(rules, i)->awaits_returns << rules_at(rules, i)->event;
	return events;
}

bool rules_check(const struct rules *rules, struct rule_modules modules, GPtrArray *notes,
		 GError **error)
{
	const struct kernel *kernel = rules->kernel;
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
	g_byte_array_unref(rules->tracepoint_events);
	g_strfreev((char **)rules->search.places);
	g_free(rules);
}
