#include "host/profile/naming.h"

#include <inttypes.h>

#include "base/text.h"
#include "symbols/debug/demangle.h"
#include "symbols/linux/code_user.h"

#define NOT_YET UINT32_MAX

struct naming {
	struct profile *profile;
	const struct recording *recording;
	struct sources *sources;
	uint32_t *nodes;       /* by frame */
	GHashTable *functions; /* struct function to its struct profile_function */
	GHashTable *namesakes; /* struct function to how many of its name come before it, if any */
	GHashTable *counted;   /* the objects whose namesakes have been counted */
	bool *unnamed;	       /* by object */
	bool by_address;       /* the guest has no symbols at all */
};

struct naming *naming_new(struct profile *profile, const struct recording *recording,
			  struct sources *sources)
{
	struct naming *naming = g_new(struct naming, 1);

	*naming = (struct naming){
		profile,
		recording,
		sources,
		g_new(uint32_t, recording->frames->len),
		g_hash_table_new(NULL, NULL),
		g_hash_table_new(NULL, NULL),
		g_hash_table_new(NULL, NULL),
		g_new0(bool, recording->objects->len),
		recording->facts->lacks_symbols &&
			!(profile->unnamed && g_hash_table_size(profile->unnamed)),
	};
	for (guint i = 1; profile->unnamed && i < recording->objects->len; i++) {
		const struct code *code = recording->objects->pdata[i];
		g_autofree char *module = text_escape(code->name);

		naming->unnamed[i] = g_hash_table_contains(profile->unnamed, module);
	}
	memset(naming->nodes, 0xff, recording->frames->len * sizeof(uint32_t));
	naming->nodes[0] = 0;
	return naming;
}

void naming_free(struct naming *naming)
{
	g_free(naming->nodes);
	g_free(naming->unnamed);
	g_hash_table_unref(naming->functions);
	g_hash_table_unref(naming->namesakes);
	g_hash_table_unref(naming->counted);
	g_free(naming);
}

static struct profile_function *bucket(struct naming *naming, enum sample_state state)
{
	const char *name = sample_bucket(state);
	struct profile_function *function = profile_function(naming->profile, name, name, name);

	if (state == SAMPLE_USER)
		function->kind = FUNCTION_USER;
	else if (state == SAMPLE_IDLE || state == SAMPLE_STEAL || state == SAMPLE_PROBE)
		function->kind = FUNCTION_WAITING;
	return function;
}

static struct profile_function *function_in(struct naming *naming, const struct code *code,
					    const char *key, const char *name)
{
	struct profile_function *function =
		profile_function(naming->profile, key, code->name, name);

	if (code->kind == CODE_KERNEL)
		function->kind = FUNCTION_KERNEL;
	else
		function->kind = code->kind == CODE_USER ? FUNCTION_USER : FUNCTION_MODULE;
	return function;
}

/*
 * Static functions can share a name. Their order tells them apart, in any build. In generated code
 * those of one name are versions of one function.
 */
static void count_namesakes(struct naming *naming, const struct symtab *symtab)
{
	g_autoptr(GHashTable) seen = g_hash_table_new(g_str_hash, g_str_equal);

	for (guint i = 0; i < symtab->functions->len; i++) {
		const struct function *function = symtab_function(symtab, i);
		char *name = (char *)symtab_function_name(symtab, function);
		guint earlier = GPOINTER_TO_UINT(g_hash_table_lookup(seen, name));

		g_hash_table_insert(seen, name, GUINT_TO_POINTER(earlier + 1));
		if (earlier)
			g_hash_table_insert(naming->namesakes, (void *)function,
					    GUINT_TO_POINTER(earlier));
	}
}

static char **aliases_of(const struct symtab *symtab, const struct function *function)
{
	g_autoptr(GStrvBuilder) aliases = g_strv_builder_new();
	struct symbol_span span = symtab_names_of(symtab, function);

	for (uint32_t i = span.first; i < span.end; i++) {
		g_autofree char *name = text_escape(symtab_name(symtab, symtab_symbol(symtab, i)));

		if (strcmp(name, symtab_function_name(symtab, function)) != 0 &&
		    i != function->symbol)
			g_strv_builder_add(aliases, name);
	}
	return g_strv_builder_end(aliases);
}

static struct profile_function *named_function(struct naming *naming, const struct place *place)
{
	struct profile_function *found = g_hash_table_lookup(naming->functions, place->function);
	const struct symtab *symtab = place->code->symtab;
	const char *name = symtab_function_name(symtab, place->function);
	g_autofree char *key = NULL, *folded = NULL;
	const char *shown;

	if (found)
		return found;
	if (naming->profile->fold_copies)
		name = folded = g_strndup(name, demangle_stem_length(name));
	else if (!code_is_jit(place->code) && g_hash_table_add(naming->counted, (void *)symtab))
		count_namesakes(naming, symtab);
	key = g_strdup_printf(
		"%u %s\n%s",
		GPOINTER_TO_UINT(g_hash_table_lookup(naming->namesakes, place->function)),
		place->code->name, name);
	shown = recording_name(naming->recording, name);
	found = function_in(naming, place->code, key, shown);
	if (!found->symbol && strcmp(shown, name) != 0)
		found->symbol = profile_escape(naming->profile, name);
	if (!found->aliases)
		found->aliases = aliases_of(symtab, place->function);
	g_hash_table_insert(naming->functions, (void *)place->function, found);
	return found;
}

struct profile_function *naming_function(struct naming *naming, const struct place *place)
{
	g_autofree char *name = NULL;

	if (place->function)
		return named_function(naming, place);
	if (naming->by_address && !place->user && !place->code) {
		name = g_strdup_printf("0x%" PRIx64, place->address);
		return profile_function(naming->profile, name, sample_bucket(SAMPLE_KERNEL), name);
	}
	if (place->user || !place->code || place->code->kind != CODE_MODULE)
		return bucket(naming, place->user ? SAMPLE_USER : SAMPLE_KERNEL);
	name = g_strdup_printf("%s+0x%" PRIx64, place->code->name, place->address);
	return function_in(naming, place->code, name, name);
}

static uint32_t add_inlined(struct naming *naming, uint32_t node, const struct place *place)
{
	struct source_frame frames[SOURCE_MAX_INLINED];
	unsigned count = sources_lookup(naming->sources, place, frames);

	/* The outermost is the function itself. */
	for (unsigned i = count ? count - 1 : 0; i-- > 0;) {
		const char *name = frames[i].function ?: "[inlined]";
		g_autofree char *key = g_strdup_printf("inlined %s\n%s", place->code->name, name);
		struct profile_function *function = function_in(naming, place->code, key, name);

		function->inlined = true;
		node = calltree_child(&naming->profile->tree, node, function);
	}
	return node;
}

uint32_t naming_frame_node(struct naming *naming, uint32_t frame)
{
	struct calltree *tree = &naming->profile->tree;
	struct profile_function *function;
	struct place place;
	uint32_t node;

	if (naming->nodes[frame] != NOT_YET)
		return naming->nodes[frame];
	node = naming_frame_node(naming, recording_frame(naming->recording, frame)->caller);
	place = recording_place(naming->recording, frame);
	if (naming->unnamed[recording_frame(naming->recording, frame)->object])
		place = (struct place){ .address = place.address, .user = place.user };
	function = naming_function(naming, &place);
	/* Unnamed user frames are left out at the root, and elsewhere a run of them is one. */
	if (!place.user || place.function ||
	    (node && calltree_node(tree, node)->function != function))
		node = calltree_child(tree, node, function);
	if (naming->sources && place.code)
		node = add_inlined(naming, node, &place);
	return naming->nodes[frame] = node;
}

uint32_t naming_node(struct naming *naming, const struct sample_row *sample)
{
	uint32_t node = naming_frame_node(naming, sample->stack);

	if (node && sample->state != SAMPLE_HALTED)
		return node;
	return calltree_child(&naming->profile->tree, node, bucket(naming, sample->state));
}
