#include "host/profile/calls.h"

#include "base/sorted.h"

bool calls_select(const struct recording *recording, const struct profile_options *options,
		  struct selection *selection)
{
	*selection = options->selection;
	for (unsigned i = 0; i < FORMAT_MAX_EVENTS; i++) {
		if (recording_event(recording, i)->traits & TRAIT_CALLS) {
			selection->event = recording_event(recording, i)->requested;
			return true;
		}
	}
	return false;
}

static struct profile_function *probed(struct naming *naming, const struct place *place)
{
	struct profile_function *function = naming_function(naming, place);

	function->callers =
		function->callers ?: g_hash_table_new_full(g_str_hash, g_str_equal, NULL, g_free);
	return function;
}

static void add_calls(struct naming *naming, const struct recording *recording, uint32_t frame,
		      uint64_t calls)
{
	const struct place place = recording_place(recording, frame);
	const struct place from =
		recording_place(recording, recording_frame(recording, frame)->caller);
	const struct profile_function *calling = naming_function(naming, &from);
	struct profile_function *function = probed(naming, &place);
	struct caller *caller = g_hash_table_lookup(function->callers, calling->key);

	if (!caller) {
		caller = g_new(struct caller, 1);
		*caller = (struct caller){ .name = calling->name, .module = calling->module };
		g_hash_table_insert(function->callers, calling->key, caller);
	}
	caller->calls += calls;
	function->calls += calls;
}

static void count(void *by_frame, const struct sample_row *sample)
{
	((uint64_t *)by_frame)[sample->stack] += sample->period;
}

static struct place place_of(const struct recording *recording, uint64_t index, uint64_t address)
{
	return place_in(index < recording->objects->len ? recording->objects->pdata[index] : NULL,
			address);
}

static void add_copies(struct profile *profile, struct profile_function *function, char **names)
{
	for (; function->callers && *names; names++) {
		g_autofree char *key = g_strconcat("copy in ", *names, NULL);
		struct caller caller = { profile_escape(profile, *names), function->module,
					 .has_copy = true };

		g_hash_table_insert(function->callers, profile_escape(profile, key),
				    g_memdup2(&caller, sizeof(caller)));
	}
}

bool calls_add(struct profile *profile, const struct recording *recording,
	       const struct profile_options *options, GError **error)
{
	const GArray *counted = recording->facts->probes.counted;
	const GArray *inlined = recording->facts->probes.inlined;
	g_autofree uint64_t *by_frame = NULL;
	OWNED(naming) naming = NULL;
	struct selection selection;

	if (!calls_select(recording, options, &selection))
		return true;
	selection.weight = NULL;
	by_frame = g_new0(uint64_t, recording->frames->len);
	naming = naming_new(profile, recording, NULL);
	if (!selection_read(&selection, recording, count, by_frame, error))
		return false;
	for (guint frame = 1; frame < recording->frames->len; frame++)
		if (by_frame[frame])
			add_calls(naming, recording, frame, by_frame[frame]);
	for (guint i = 0; i < counted->len; i++) {
		const struct counted_function *row =
			&g_array_index(counted, struct counted_function, i);
		struct place place = place_of(recording, row->object, row->address);

		if (place.function)
			probed(naming, &place);
	}
	for (guint i = 0; i < inlined->len; i++) {
		const struct inlined_function *row =
			&g_array_index(inlined, struct inlined_function, i);
		struct place place = place_of(recording, row->object, row->address);

		if (place.function)
			add_copies(profile, naming_function(naming, &place), row->in);
	}
	return true;
}

static gboolean has_copy(void *key, void *caller, void *unused)
{
	return ((const struct caller *)caller)->has_copy;
}

bool calls_are_lower_bound(const struct profile_function *function)
{
	return function->callers && g_hash_table_find(function->callers, has_copy, NULL);
}

static int compare_callers(const void *left, const void *right)
{
	const struct caller *a = left, *b = right;

	return COMPARE(b->calls, a->calls) ?: strcmp(a->name, b->name);
}

GList *calls_callers(const struct profile_function *function)
{
	return g_list_sort(g_hash_table_get_values(function->callers), compare_callers);
}
