#include "host/profile/fields.h"

#include "base/error.h"
#include "host/profile/data.h"
#include "host/profile/filter.h"
#include "host/profile/grouping.h"

/* A table has, for each name, a bit for each event that has the field. */
struct census {
	const struct recording *recording;
	GHashTable *all, *numbers;
	uint32_t hit;		     /* the events that have samples */
	const struct filter *filter; /* or NULL */
	uint32_t filtered;	     /* the events that it is tried on */
};

static uint32_t events_with(GHashTable *table, const char *name)
{
	return GPOINTER_TO_UINT(g_hash_table_lookup(table, name));
}

static void note(GHashTable *table, const char *name, unsigned event)
{
	g_hash_table_insert(table, (char *)name,
			    GUINT_TO_POINTER(events_with(table, name) | 1U << event));
}

static void count(void *context, const struct sample_row *sample)
{
	struct census *census = context;
	struct cursor fields = recording_fields(census->recording, sample);

	if (sample->event >= FORMAT_MAX_EVENTS)
		return;
	census->hit |= 1U << sample->event;
	if (census->filter && (census->filtered >> sample->event & 1))
		filter_passes(census->filter, fields.bytes);
	for (struct value value; value_next(&fields, &value);) {
		note(census->all, value.name, sample->event);
		if (value.type == VALUE_SIGNED || value.type == VALUE_UNSIGNED)
			note(census->numbers, value.name, sample->event);
	}
}

/* Keeps of @events those that have the field. */
static bool narrow(GHashTable *table, const char *option, const char *name, uint32_t *events,
		   GError **error)
{
	g_autoptr(GHashTable) known = g_hash_table_new(g_str_hash, g_str_equal);
	GHashTableIter iter;
	void *key, *has;

	if (!name)
		return true;
	g_hash_table_iter_init(&iter, table);
	while (g_hash_table_iter_next(&iter, &key, &has))
		if (GPOINTER_TO_UINT(has) & *events)
			g_hash_table_add(known, key);
	*events &= events_with(table, name);
	return filter_check_field(option, name, known, error);
}

static bool choose_event(const struct census *census, struct selection *selection,
			 const char *sorted, GError **error)
{
	uint32_t events = census->hit;
	const struct event_facts *chosen;
	unsigned event;

	if (!selection_find_event(selection, census->recording, &event, error))
		return false;
	events &= selection->event ? 1U << event : UINT32_MAX;
	if (!events)
		return true;
	if (selection->weight && events_with(census->all, selection->weight) &&
	    !events_with(census->numbers, selection->weight))
		return fail(error, "the field '%s' is not a number\nUse --sort field:%s.",
			    selection->weight, selection->weight);
	if (!narrow(census->numbers, "--weight", selection->weight, &events, error) ||
	    !narrow(census->all, "--sort", sorted, &events, error))
		return false;
	chosen = recording_event(census->recording, (unsigned)__builtin_ctz(events));
	if (selection->weight && chosen->weighs_time)
		return fail(error, "this event is weighed by time\nLeave --weight out.");
	selection->event = selection->event ?: g_strdup(chosen->requested);
	return true;
}

static bool choose_data_event(const struct census *census, struct selection *selection,
			      GError **error)
{
	uint32_t events = census->filtered & (events_with(census->all, DATA_ADDRESS) |
					      events_with(census->all, DATA_LOCK));

	if (!events && (census->hit & census->filtered))
		return fail(error,
			    "sorting by type or member needs an event with addresses of data\n"
			    "Record one such as model-cache-misses, " DATA_TRANSFERS_EVENT
			    " or lock-contention.");
	if (events && !selection->event)
		selection->event =
			g_strdup(recording_event(census->recording, (unsigned)__builtin_ctz(events))
					 ->requested);
	return true;
}

bool fields_check(struct profile_options *options, const struct recording *recording,
		  GError **error)
{
	struct selection *selection = &options->selection;
	const char *sorted = options->grouping ? options->grouping->field : NULL;
	bool needs_data = options->grouping && options->grouping->needs_data;
	g_autoptr(GHashTable) all = g_hash_table_new(g_str_hash, g_str_equal);
	g_autoptr(GHashTable) numbers = g_hash_table_new(g_str_hash, g_str_equal);
	struct census census = { .recording = recording, .all = all, .numbers = numbers };
	OWNED(filter) filter = NULL;
	unsigned event;

	if (!selection->filter && !selection->weight && !sorted && !needs_data)
		return true;
	if ((selection->filter && !(filter = filter_parse(selection->filter, error))) ||
	    !selection_find_event(selection, recording, &event, error))
		return false;
	census.filter = filter;
	census.filtered = selection->event ? 1U << event : UINT32_MAX;
	if (!recording_read_samples(recording, 0, count, &census, error) ||
	    (filter && census.hit && !filter_check(filter, all, error)) ||
	    (needs_data && !choose_data_event(&census, selection, error)))
		return false;
	return (!selection->weight && !sorted) || choose_event(&census, selection, sorted, error);
}
