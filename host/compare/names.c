#include "host/compare/names.h"

#include "base/text.h"
#include "symbols/debug/demangle.h"
#include "symbols/linux/code_user.h"

GHashTable *names_new(void)
{
	return g_hash_table_new_full(g_str_hash, g_str_equal, g_free,
				     (GDestroyNotify)g_hash_table_unref);
}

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

void names_add(GHashTable *names, const struct recording *recording)
{
	for (guint i = 1; i < recording->objects->len; i++) {
		const struct code *code = recording->objects->pdata[i];
		g_autofree char *module = text_escape(code->name);

		/* Each process has generated code of its own. */
		if (code->symtab->functions->len &&
		    (code_is_jit(code) || !names_cover(names, module)))
			add_functions(names, module, code->symtab);
	}
}

bool names_cover(GHashTable *names, const char *module)
{
	return g_hash_table_contains(names, module);
}

bool names_have(GHashTable *names, const struct profile_function *function)
{
	GHashTable *functions = g_hash_table_lookup(names, function->module);

	for (enum sample_state state = 0; state < SAMPLE_STATE_COUNT; state++)
		if (strcmp(function->name, sample_bucket(state)) == 0)
			return true;
	return functions && g_hash_table_contains(functions, function->symbol ?: function->name);
}
