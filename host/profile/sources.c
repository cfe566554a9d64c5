#include "host/profile/sources.h"

struct sources {
	GPtrArray *places;
	struct debug_search search;
	GHashTable *opened; /* struct code to its struct source, or to NULL */
	GPtrArray *warnings;
};

struct sources *sources_new(const struct recording *recording, char *const *places,
			    GPtrArray *warnings)
{
	json_object *recorded = info_get(recording->info, "/debug_places");
	struct sources *sources = g_new0(struct sources, 1);

	sources->places = g_ptr_array_new_with_free_func(g_free);
	for (; places && *places; places++)
		g_ptr_array_add(sources->places, g_strdup(*places));
	for (size_t i = 0; i < info_length(recording->info, "/debug_places"); i++)
		g_ptr_array_add(sources->places,
				g_strdup(info_string(json_object_array_get_idx(recorded, i), "")));
	g_ptr_array_add(sources->places, NULL);
	sources->search = (struct debug_search){ (char **)sources->places->pdata,
						 info_string(recording->info, "/kernel/release") };
	sources->opened = g_hash_table_new_full(NULL, NULL, NULL, (GDestroyNotify)source_free);
	sources->warnings = warnings;
	return sources;
}

void sources_free(struct sources *sources)
{
	if (!sources)
		return;
	g_hash_table_unref(sources->opened);
	g_ptr_array_unref(sources->places);
	g_free(sources);
}

static struct source *open_source(struct sources *sources, const struct code *code)
{
	void *source;

	if (g_hash_table_lookup_extended(sources->opened, code, NULL, &source))
		return source;
	source = source_open(code, &sources->search);
	g_hash_table_insert(sources->opened, (struct code *)code, source);
	if (!source && (code->kind == CODE_KERNEL || code->kind == CODE_MODULE))
		g_ptr_array_add(sources->warnings,
				g_strdup_printf("no source lines for %s: no debug data with its "
						"build id %s was found\n"
						"Name its build tree or -dbg package with --debug, "
						"or set DEBUGINFOD_URLS.",
						code->name,
						*code->build_id ? code->build_id : "(none)"));
	return source;
}

unsigned sources_lookup(struct sources *sources, const struct place *place,
			struct source_frame frames[SOURCE_MAX_INLINED])
{
	struct source *source = place->function ? open_source(sources, place->code) : NULL;

	return source ? source_lookup(source, place->address, frames) : 0;
}

char *sources_location(const struct source_frame *frame)
{
	g_autofree char *base = g_canonicalize_filename(frame->directory ?: "/", "/");
	g_autofree char *path = g_canonicalize_filename(frame->file ?: "??", base);
	size_t common = 0;

	/* A kernel that is built in a folder of its own has its sources above that folder. */
	for (size_t i = 0; path[i] && (path[i] == base[i] || (!base[i] && path[i] == '/')); i++) {
		common = path[i] == '/' ? i + 1 : common;
		if (!base[i])
			break;
	}
	return g_strdup_printf("%s:%d", path + (common > 1 ? common : 0), frame->line);
}
