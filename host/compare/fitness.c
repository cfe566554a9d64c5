#include "host/compare/fitness.h"

#include <inttypes.h>

#include "base/error.h"
#include "base/file.h"

/*
 * The note on faults has a heading and then one line for each fault. Older recordings have the note
 * but no count of the faults.
 */
static char *describe_faults(const struct run_facts *facts, uint64_t count, const char *what)
{
	for (char **note = facts->notes; *note; note++) {
		g_auto(GStrv) lines = g_strsplit(*note, "\n", -1);

		if (!g_str_has_prefix(*note, what))
			continue;
		lines[0][strcspn(lines[0], ";")] = '\0';
		return g_strjoinv("; ", lines);
	}
	return count ? g_strdup(what) : NULL;
}

char *fitness_kernel_warning(const struct run_facts *facts)
{
	return describe_faults(facts, facts->run.warnings, "the guest kernel warned");
}

bool fitness_repeats(const struct run_facts *facts, unsigned traits)
{
	return (traits & TRAIT_REPEATABLE) && !*facts->unrepeatable && !facts->lasted_a_set_time;
}

bool fitness_check(const struct recording *recording, GError **error)
{
	const struct run_facts *facts = recording->facts;
	g_autofree char *oops =
		describe_faults(facts, facts->run.oopses, "the guest kernel oopsed");
	uint64_t code = facts->exit_code;

	if (recording->damage)
		return fail(error, "%s\nPart of a run cannot be judged: record it again.",
			    recording->damage);
	if (oops)
		return fail(error, "in '%s', %s\nA run that failed cannot be judged.",
			    recording->path, oops);
	if (code)
		return fail(error,
			    "the command of '%s' exited with code %" PRIu64
			    "\nA run that failed cannot be judged.",
			    recording->path, code);
	if (!facts->ended_as_asked)
		return fail(error,
			    "the run of '%s' did not finish: it ended by %s\nA run that failed "
			    "cannot be judged.",
			    recording->path, facts->end);
	return true;
}

/* @seen has the path of each file by its contents. */
static bool check_unseen(GHashTable *seen, char *const *paths, GError **error)
{
	for (; *paths; paths++) {
		g_autoptr(GBytes) file = file_map(*paths, NULL);
		const char *earlier;

		if (!file || !g_bytes_get_size(file))
			continue;
		earlier = g_hash_table_lookup(seen, file);
		if (earlier)
			return fail(error,
				    "one recording is given twice: as '%s', and as '%s'\n"
				    "Each run counts once, and for one side.",
				    earlier, *paths);
		g_hash_table_insert(seen, g_steal_pointer(&file), *paths);
	}
	return true;
}

/* A run that counted twice would make the noise, or the change, look smaller than it is. */
bool fitness_check_distinct(char *const *base, char *const *new, GError **error)
{
	g_autoptr(GHashTable) seen = g_hash_table_new_full(g_bytes_hash, g_bytes_equal,
							   (GDestroyNotify)g_bytes_unref, NULL);

	return check_unseen(seen, base, error) && check_unseen(seen, new, error);
}
