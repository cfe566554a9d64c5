#include "host/profile/sources.h"

#include "base/text.h"
#include "symbols/debug/debug_cache.h"
#include "symbols/linux/code_user.h"

struct sources {
	const struct run_facts *facts; /* which @search points into */
	struct debug_search search;
	GHashTable *opened;  /* struct code to its struct source, or to NULL */
	GHashTable *lacking; /* the struct code that a warning has named for a .dwo file */
	GPtrArray *warnings;
};

struct sources *sources_new(const struct recording *recording, char *const *places,
			    GPtrArray *warnings)
{
	struct sources *sources = g_new0(struct sources, 1);
	g_autoptr(GStrvBuilder) all = g_strv_builder_new();

	if (places)
		g_strv_builder_addv(all, (const char **)places);
	g_strv_builder_addv(all, (const char **)recording->facts->debug);
	g_strv_builder_addv(all, (const char **)recording->facts->debug_places);
	sources->facts = run_facts_ref(recording->facts);
	sources->search = (struct debug_search){ .places = g_strv_builder_end(all),
						 .release = recording->facts->kernel.release };
	sources->opened = g_hash_table_new_full(NULL, NULL, NULL, (GDestroyNotify)source_free);
	sources->lacking = g_hash_table_new(NULL, NULL);
	sources->warnings = warnings;
	return sources;
}

void sources_free(struct sources *sources)
{
	g_hash_table_unref(sources->opened);
	g_hash_table_unref(sources->lacking);
	g_strfreev((char **)sources->search.places);
	run_facts_free(sources->facts);
	g_free(sources);
}

static void name_object(struct recording *recording, uint32_t object,
			const struct debug_search *search)
{
	struct code *code = recording->objects->pdata[object];
	g_autofree char *path = debug_file_find_symbols(code, search);
	struct code *named = path ? code_with_debug_file(code, path) : NULL;

	if (named) {
		recording->objects->pdata[object] = named;
		recording->has_late_names = true;
		code_unref(code);
	}
}

void sources_name_user_code(struct recording *recording, char *const *places)
{
	OWNED(sources) sources = NULL;
	g_autofree bool *sought = NULL;

	/* Every other place was searched already, when the recording was made. */
	if (!places && !*recording->facts->debug && !*(g_getenv("DEBUGINFOD_URLS") ?: ""))
		return;
	sources = sources_new(recording, places, NULL);
	sought = g_new0(bool, recording->objects->len);
	for (uint32_t frame = 1; frame < recording->frames->len; frame++) {
		uint32_t object = recording_frame(recording, frame)->object;
		const struct code *code = recording->objects->pdata[object];

		if (code && code->kind == CODE_USER && !sought[object] &&
		    (sought[object] = !recording_place(recording, frame).function))
			name_object(recording, object, &sources->search);
	}
}

static void warn_of_no_lines(struct sources *sources, const struct code *code)
{
	g_autofree char *refusal = debug_cache_refusal(code);

	if (!refusal && code->kind != CODE_KERNEL && code->kind != CODE_MODULE)
		return;
	text_add(sources->warnings,
		 "no source lines for %s: no debug data with its build id %s was found%s%s\n"
		 "Name its build tree or -dbg package with --debug, or set DEBUGINFOD_URLS.",
		 code->name, *code->build_id ? code->build_id : "(none)",
		 refusal ? ", and the run kept no copy, as " : "", refusal ?: "");
}

static struct source *open_source(struct sources *sources, const struct code *code)
{
	void *source;

	if (g_hash_table_lookup_extended(sources->opened, code, NULL, &source))
		return source;
	source = source_open(code, &sources->search);
	g_hash_table_insert(sources->opened, (struct code *)code, source);
	if (!source)
		warn_of_no_lines(sources, code);
	return source;
}

unsigned sources_lookup(struct sources *sources, const struct place *place,
			struct source_frame frames[SOURCE_MAX_INLINED])
{
	struct source *source = place->function ? open_source(sources, place->code) : NULL;
	unsigned count = source ? source_lookup(source, place->address, frames) : 0;

	if (count && frames[0].lost_split &&
	    g_hash_table_add(sources->lacking, (struct code *)place->code))
		text_add(sources->warnings,
			 "%s lacks inlined frames: '%s' is missing, or of another build\n"
			 "Put the .dwo files back where they were built.",
			 place->code->name, frames[0].lost_split);
	return count;
}

char *sources_text(struct sources *sources, const struct code *code,
		   const struct source_frame *frame, const char *tree)
{
	struct source_change change = { 0 };
	char *text = g_strdup(source_text(open_source(sources, code), frame, tree, &change) ?: "");

	if (change.path)
		text_add(sources->warnings,
			 "the text of '%s' is left out: it %s changed since %s was built\n"
			 "Name a tree that has the earlier file, with its time, by --source.",
			 change.path, change.is_certain ? "has" : "may have", code->name);
	g_free(change.path);
	return g_strstrip(g_strdelimit(text, "\t", ' '));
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
