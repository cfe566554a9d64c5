#include "host/profile/facts.h"

static uint64_t combine(const char *key, uint64_t a, uint64_t b)
{
	static const char *const maxima[] = { "vcpus", "functions", "longest_ns", NULL };

	return g_strv_contains(maxima, key) ? MAX(a, b) : a + MIN(b, UINT64_MAX - a);
}

static void add_count(json_object *sum, const char *key, json_object *value)
{
	uint64_t before = json_object_get_uint64(json_object_object_get(sum, key));

	if (json_object_is_type(value, json_type_int))
		info_set_number(sum, key, combine(key, before, json_object_get_uint64(value)));
}

static void add_counts(json_object *info, const char *name, json_object *next)
{
	json_object *counts = json_object_object_get(next, name);
	json_object *sum = json_object_object_get(info, name);
	struct json_object_iter member;

	if (!json_object_is_type(counts, json_type_object))
		return;
	if (!json_object_is_type(sum, json_type_object))
		sum = info_add_object(info, name);
	json_object_object_foreachC (counts, member)
		add_count(sum, member.key, member.val);
}

static void add_skipped(json_object *info, json_object *next)
{
	g_autoptr(GHashTable) names = g_hash_table_new(g_str_hash, g_str_equal);
	json_object *sum = info_get(info, "/probes/skipped");
	json_object *skipped = info_get(next, "/probes/skipped");
	size_t known = info_length(info, "/probes/skipped");
	size_t count = info_length(next, "/probes/skipped");

	if (count && !known)
		sum = info_add_array(info_get(info, "/probes"), "skipped");
	for (size_t i = 0; i < known; i++)
		g_hash_table_add(names,
				 (char *)info_string(json_object_array_get_idx(sum, i), "/name"));
	for (size_t i = 0; i < count; i++) {
		json_object *site = json_object_array_get_idx(skipped, i);

		if (!g_hash_table_contains(names, info_string(site, "/name")))
			json_object_array_add(sum, json_object_get(site));
	}
}

json_object *facts_sum(json_object *earlier, json_object *next)
{
	static const char *const counts[] = { "pauses", "probes", "run", "vm_exits" };
	uint64_t started = info_number(next, "/started");
	json_object *sum = NULL;

	if (json_object_deep_copy(earlier, &sum, NULL) != 0)
		g_error("out of memory");
	for (size_t i = 0; i < G_N_ELEMENTS(counts); i++)
		add_counts(sum, counts[i], next);
	add_count(sum, "vcpus", info_get(next, "/vcpus"));
	add_skipped(sum, next);
	if (started && started < info_number(sum, "/started"))
		info_set_number(sum, "started", started);
	return sum;
}
