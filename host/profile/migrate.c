#include "host/profile/migrate.h"

#include "base/clock.h"

unsigned migrate_traits(const struct run_facts *facts, const struct event_facts *event)
{
	static const struct {
		const char *glob;
		unsigned traits;
	} names[] = {
		{ "calls", TRAIT_HITS | TRAIT_ENTRIES | TRAIT_CALLS },
		{ "probe:*", TRAIT_HITS | TRAIT_ENTRIES },
		{ "off-cpu", TRAIT_HITS | TRAIT_WAITS },
		{ "vm-exits", TRAIT_HITS | TRAIT_EXITS },
		{ "tcg-instructions", TRAIT_REPEATABLE },
	};
	const char *used = event->used;

	for (size_t i = 0; i < G_N_ELEMENTS(names); i++)
		if (g_pattern_match_simple(names[i].glob, used))
			return names[i].traits;
	if (event->exact)
		return TRAIT_HITS;
	return (g_str_has_prefix(used, "timer") ? TRAIT_TIMER : 0) |
	       (facts->cpu_is_emulated ? TRAIT_BLOCK_ENDS : 0);
}

struct bytes migrate_fields(const char *text, struct values *values)
{
	g_auto(GStrv) fields = g_strsplit(text, "\t", sizeof(values->data));

	values->size = 0;
	for (char **field = fields, *value; *field && (value = strchr(*field, '=')); field++) {
		enum value_type type =
			g_str_has_prefix(++value, "0x") ? VALUE_ADDRESS : VALUE_SIGNED;
		char *end;
		uint64_t number = g_ascii_strtoull(value, &end, 0);

		value[-1] = '\0';
		values_add(values, *end ? (struct value){ *field, VALUE_TEXT, 0, value } :
					  (struct value){ *field, type, number, NULL });
	}
	return (struct bytes){ values->data, values->size };
}

static void find_last(void *last_ns, const struct sample_row *sample)
{
	*(uint64_t *)last_ns = MAX(*(uint64_t *)last_ns, sample->time_ns);
}

void migrate_sampled_time(struct recording *recording)
{
	struct run_facts *facts = recording->facts;
	uint64_t sampled_ns = facts->sampled_ns, last_ns = recording->origin_ns;
	/* A later file starts at least one interval into the run, and lasts no longer than one. */
	bool may_have_uptime = strcmp(facts->end, "switch") == 0 && !facts->switch_ns &&
			       sampled_ns > recording->origin_ns + NS_PER_S;

	if (!may_have_uptime && sampled_ns <= INT64_MAX)
		return;
	recording_read_samples(recording, 0, find_last, &last_ns, NULL);
	/* The gdb stub takes at least a sample a second. */
	if (sampled_ns <= last_ns - recording->origin_ns + NS_PER_S)
		return;
	facts->sampled_ns = last_ns - recording->origin_ns;
	facts->phase_ns = NULL;
}
