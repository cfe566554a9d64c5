#include "host/compare/fitness.h"

#include <inttypes.h>

#include "base/error.h"
#include "base/file.h"

/*
 * Each line of the note after its first is the first line of one fault. A recording that has no
 * count of its faults still has the note of an oops.
 */
static char *describe_faults(json_object *info, const char *count_pointer, const char *what)
{
	json_object *notes = info_get(info, "/notes");

	for (size_t i = 0; i < info_length(info, "/notes"); i++) {
		const char *note = info_string(json_object_array_get_idx(notes, i), "");
		g_auto(GStrv) lines = g_strsplit(note, "\n", -1);

		if (!g_str_has_prefix(note, what))
			continue;
		lines[0][strcspn(lines[0], ";")] = '\0';
		return g_strjoinv("; ", lines);
	}
	return info_number(info, count_pointer) ? g_strdup(what) : NULL;
}

char *fitness_kernel_warning(json_object *info)
{
	return describe_faults(info, "/run/warnings", "the guest kernel warned");
}

static bool ended_by(json_object *info, const char *end)
{
	return strcmp(info_string(info, "/end"), end) == 0;
}

bool fitness_lasted_a_set_time(json_object *info)
{
	return ended_by(info, "duration") || ended_by(info, "control") ||
	       ended_by(info, "signal") || info_get(info, "/attach");
}

bool fitness_repeats(json_object *info, unsigned traits)
{
	return (traits & TRAIT_REPEATABLE) && !info_get(info, "/unrepeatable") &&
	       !fitness_lasted_a_set_time(info);
}

bool fitness_ran_to_its_end(json_object *info)
{
	if (fitness_lasted_a_set_time(info))
		return false;
	return info_get(info, "/command") ? ended_by(info, "command") :
					    ended_by(info, "booted") || ended_by(info, "power-off");
}

static bool ended_as_asked(json_object *info)
{
	if (info_get(info, "/command"))
		return ended_by(info, "command") || ended_by(info, "duration") ||
		       ended_by(info, "control");
	return !info_ended_badly(info);
}

bool fitness_check(const struct recording *recording, GError **error)
{
	json_object *info = recording->info;
	g_autofree char *oops = describe_faults(info, "/run/oopses", "the guest kernel oopsed");
	uint64_t code = info_number(info, "/exit_code");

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
	if (!ended_as_asked(info))
		return fail(error,
			    "the run of '%s' did not finish: it ended by %s\nA run that failed "
			    "cannot be judged.",
			    recording->path, info_string(info, "/end"));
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
