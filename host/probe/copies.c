#include "host/probe/copies.h"

#include "base/text.h"
#include "symbols/debug/demangle.h"
#include "symbols/debug/inlined.h"

#define MAX_NAMES_IN_NOTE 6
#define MAX_CALLERS_IN_INFO 64

struct survey {
	const GPtrArray *sites;
	uint32_t events;	   /* that stand for the calls of functions */
	uint32_t missing, unknown; /* those that lack calls, and those that may */
	struct run_facts *facts;
	GString *note;
};

static bool counts_calls(const struct survey *survey, const struct site *site)
{
	return site->kind == SITE_ENTRY && (site->events & survey->events) && !site->unsupported;
}

static char *stem_of(const char *symbol)
{
	return g_strndup(symbol, demangle_stem_length(symbol));
}

/* GCC splits off f.part.N in order to inline the rest of f. Which callers got it is not known. */
static void find_split(const struct symtab *symtab, GHashTable *callers)
{
	for (guint i = 0; i < symtab->functions->len; i++) {
		const char *symbol = symtab_function_name(symtab, symtab_function(symtab, i));
		g_autofree char *stem = strstr(symbol, ".part.") ? stem_of(symbol) : NULL;
		GHashTable *set = stem ? g_hash_table_lookup(callers, stem) : NULL;

		if (set && !strstr(symbol, ".cold"))
			g_hash_table_add(set, g_strconcat("the callers of ", symbol, NULL));
	}
}

static void add_function(struct survey *survey, const struct site *site, GHashTable *callers)
{
	g_autoptr(GList) names = g_list_sort(g_hash_table_get_keys(callers), (GCompareFunc)strcmp);
	g_autofree char *name = demangle(site_name(site));
	bool is_noted = survey->facts->probes.inlined->len < MAX_NAMES_IN_NOTE;
	g_autoptr(GPtrArray) in = g_ptr_array_new_with_free_func(g_free);
	struct inlined_function row = { .name = facts_copy_text(survey->facts, name),
					.object = site->code->region.object,
					.address = site->function->address };
	unsigned count = 0;

	survey->missing |= site->events & survey->events;
	if (is_noted)
		g_string_append_printf(survey->note, "\n%s is inlined in", name);
	for (const GList *item = names; item && count < MAX_CALLERS_IN_INFO;
	     item = item->next, count++) {
		char *caller = demangle(item->data);

		g_ptr_array_add(in, caller);
		if (is_noted && count < MAX_NAMES_IN_NOTE)
			g_string_append_printf(survey->note, "%s %s", count ? "," : "", caller);
	}
	if (is_noted)
		g_string_append(survey->note, count > MAX_NAMES_IN_NOTE ? " and others." : ".");
	row.in = facts_copy_texts(survey->facts, in);
	g_array_append_val(survey->facts->probes.inlined, row);
}

/* The sites of @code begin at @first. */
static void survey_code(struct survey *survey, const struct code *code, guint first,
			const struct debug_search *search)
{
	g_autoptr(GHashTable) callers = g_hash_table_new_full(g_str_hash, g_str_equal, g_free,
							      (GDestroyNotify)g_hash_table_unref);
	OWNED(units) units = debug_file_open(code, search, NULL);
	g_autoptr(GPtrArray) own = g_ptr_array_new();
	bool is_known;

	for (guint i = first; i < survey->sites->len; i++) {
		struct site *site = survey->sites->pdata[i];

		if (site->code != code || !counts_calls(survey, site))
			continue;
		g_ptr_array_add(own, site);
		g_hash_table_insert(callers, stem_of(site_name(site)),
				    g_hash_table_new_full(g_str_hash, g_str_equal, g_free, NULL));
	}
	is_known = inlined_find_callers(units, callers);
	if (!is_known)
		find_split(code->symtab, callers);
	for (guint i = 0; i < own->len; i++) {
		const struct site *site = own->pdata[i];
		const char *symbol = site_name(site);
		g_autofree char *stem = stem_of(symbol);
		GHashTable *set = g_hash_table_lookup(callers, stem);

		survey->unknown |= is_known ? 0 : site->events & survey->events;
		/* One who names a part asks for the calls of that part. */
		if (g_hash_table_size(set) && !strstr(symbol, ".part."))
			add_function(survey, site, set);
	}
}

void copies_describe(const GPtrArray *sites, const struct rules *rules, struct run_facts *facts,
		     GPtrArray *notes)
{
	g_autoptr(GHashTable) surveyed = g_hash_table_new(NULL, NULL);
	g_autoptr(GString) note = g_string_new("calls that are inlined were not counted");
	struct survey survey = {
		.sites = sites,
		.events = rules_events_with(rules, TRAIT_ENTRIES | TRAIT_RETURNS),
		.facts = facts,
		.note = note,
	};
	size_t count;

	facts->probes.inlined = facts_new_list(facts, sizeof(struct inlined_function));
	facts->probes.inlined_calls = facts_new_list(facts, sizeof(unsigned));
	for (guint i = 0; i < sites->len; i++) {
		const struct site *site = sites->pdata[i];

		/* A module that is loaded again is the same object. */
		if (counts_calls(&survey, site) &&
		    g_hash_table_add(surveyed, GUINT_TO_POINTER(site->code->region.object)))
			survey_code(&survey, site->code, i, &rules->search);
	}
	for (unsigned i = 0; i < rules->event_count; i++) {
		unsigned calls = survey.missing >> i & 1 ? INLINED_CALLS_MISSING :
				 survey.unknown >> i & 1 ? INLINED_CALLS_UNKNOWN :
							   INLINED_CALLS_NONE;

		g_array_append_val(facts->probes.inlined_calls, calls);
	}
	count = facts->probes.inlined->len;
	if (count > MAX_NAMES_IN_NOTE)
		g_string_append_printf(note, "\nSo are %s more.",
				       text_count(count - MAX_NAMES_IN_NOTE).text);
	if (count)
		g_ptr_array_add(notes, g_strdup(note->str));
}
