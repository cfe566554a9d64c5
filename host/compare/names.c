#include "host/compare/names.h"

#include "base/text.h"
#include "symbols/debug/demangle.h"
#include "symbols/linux/code_user.h"

/* A side lacks names if its extra unnamed cost is this much of what only the other side names. */
#define LEAST_EXCESS 0.25

static void add_functions(GHashTable *names, const char *module, const struct symtab *symtab)
{
	GHashTable *functions = g_hash_table_lookup(names, module);

	if (!functions) {
		functions = g_hash_table_new_full(g_str_hash, g_str_equal, g_free, NULL);
		g_hash_table_insert(names, g_strdup(module), functions);
	}
	for (guint i = 0; i < symtab->functions->len; i++) {
		const char *name = symtab_function_name(symtab, symtab_function(symtab, i));
		g_autofree char *stem = g_strndup(name, demangle_stem_length(name));

		g_hash_table_add(functions, text_escape(stem));
	}
}

void names_add(struct runs *runs, enum side side, const struct recording *recording)
{
	for (guint i = 1; i < recording->objects->len; i++) {
		const struct code *code = recording->objects->pdata[i];
		g_autofree char *module = text_escape(code->name);

		/* Each process has generated code of its own. */
		if (code->symtab->functions->len &&
		    (code_is_jit(code) || !g_hash_table_contains(runs->code_names[side], module)))
			add_functions(runs->code_names[side], module, code->symtab);
	}
}

bool names_cover(const struct runs *runs, enum side side, const struct profile_function *function)
{
	return g_hash_table_contains(runs->code_names[side], function->module);
}

bool names_have(const struct runs *runs, enum side side, const struct profile_function *function)
{
	GHashTable *functions = g_hash_table_lookup(runs->code_names[side], function->module);

	for (enum sample_state state = 0; state < SAMPLE_STATE_COUNT; state++)
		if (strcmp(function->name, sample_bucket(state)) == 0)
			return true;
	return functions && g_hash_table_contains(functions, function->symbol ?: function->name);
}

static bool is_only_on(const struct runs *runs, enum side side,
		       const struct profile_function *function)
{
	return names_cover(runs, side, function) && !names_cover(runs, !side, function);
}

static bool is_code(const struct profile_function *function, bool user)
{
	return function->kind == FUNCTION_OTHER ?
		       !user && strcmp(function->module, sample_bucket(SAMPLE_KERNEL)) == 0 :
		       (function->kind == FUNCTION_USER) == user;
}

/* A side that could not read the guest's tasks has no names for programs, and few for modules. */
static bool is_blind(const struct runs *runs, enum side side)
{
	return !*runs->facts[side]->task_source && *runs->facts[!side]->task_source;
}

/* Code that only @side has named may also be code that only @side has run. */
static bool other_lacks_names(const struct runs *runs, enum side side, bool user)
{
	const GPtrArray *functions = runs->names->functions;
	double named = 0, excess = 0;

	for (guint i = 0; i < functions->len; i++) {
		const struct profile_function *function = functions->pdata[i];

		if (!is_code(function, user))
			continue;
		if (is_only_on(runs, side, function))
			named += runs_mean_cost(runs, side, function->id).own;
		else if (!names_cover(runs, side, function))
			excess -= runs_mean_cost(runs, side, function->id).own;
		if (!names_cover(runs, !side, function))
			excess += runs_mean_cost(runs, !side, function->id).own;
	}
	return is_blind(runs, !side) || excess > LEAST_EXCESS * named;
}

static bool add_unnamed(struct runs *runs, enum side side, bool user)
{
	const GPtrArray *functions = runs->names->functions;
	bool is_new = false;

	for (guint i = 0; i < functions->len; i++) {
		const struct profile_function *function = functions->pdata[i];

		if (is_code(function, user) && is_only_on(runs, side, function))
			is_new |=
				g_hash_table_add(runs->options.unnamed, g_strdup(function->module));
	}
	return is_new;
}

bool names_find_missing(struct runs *runs)
{
	bool is_new = false;

	if (!runs_count(runs, SIDE_BASE) || !runs_count(runs, SIDE_NEW))
		return false;
	for (enum side side = 0; side < SIDE_COUNT; side++)
		for (unsigned user = 0; user < 2; user++)
			is_new |= other_lacks_names(runs, side, user) &&
				  add_unnamed(runs, side, user);
	return is_new;
}
