/* What the page keeps of a function's instructions. */
#include "host/export/web/cells.h"

#define MAX_WHOLE_ROWS 1000
#define CONTEXT_ROWS 8

enum {
	ROW_OFFSET,
	ROW_TEXT,
};

static json_object *row_part(json_object *rows, size_t index, size_t part)
{
	return json_object_array_get_idx(json_object_array_get_idx(rows, index), part);
}

static uint64_t row_offset(json_object *rows, size_t index)
{
	return json_object_get_uint64(row_part(rows, index, ROW_OFFSET));
}

static bool is_padding(json_object *rows, size_t index)
{
	const char *text = json_object_get_string(row_part(rows, index, ROW_TEXT));

	return g_str_has_prefix(text, "nop") || strcmp(text, "int3") == 0;
}

static bool *find_sampled(json_object *rows, uint64_t size, const struct origin *origin)
{
	size_t count = json_object_array_length(rows);
	bool *sampled = g_new0(bool, count);

	for (size_t i = 0; i < count; i++) {
		uint64_t end = i + 1 < count ? row_offset(rows, i + 1) : size;

		for (uint64_t offset = row_offset(rows, i); offset < end; offset++)
			sampled[i] |=
				g_hash_table_contains(origin->spots, GSIZE_TO_POINTER(offset + 1));
	}
	return sampled;
}

static bool is_near_sample(const bool *sampled, size_t count, size_t index)
{
	size_t first = index - MIN(index, CONTEXT_ROWS);

	return memchr(sampled + first, true, MIN(count, index + CONTEXT_ROWS + 1) - first);
}

static json_object *gap_row(uint64_t offset, size_t length)
{
	g_autofree char *text = g_strdup_printf("… %zu instructions without samples", length);
	json_object *row = json_object_new_array();

	json_object_array_add(row, json_object_new_uint64(offset));
	json_append_string(row, text);
	json_object_array_add(row, json_object_new_int(-1));
	return row;
}

void listing_shorten(json_object *listing, const struct origin *origin)
{
	g_autoptr(json_object) rows = json_object_get(json_get(listing, "/rows"));
	g_autofree bool *sampled = find_sampled(rows, json_get_number(listing, "/size"), origin);
	json_object *kept = json_add_array(listing, "rows");
	size_t count = json_object_array_length(rows);

	for (; count > 1 && !sampled[count - 1] && is_padding(rows, count - 1); count--)
		json_set_number(listing, "size", row_offset(rows, count - 1));
	for (size_t i = 0, length; i < count; i += MAX(length, 1)) {
		length = 0;
		while (count > MAX_WHOLE_ROWS && i + length < count &&
		       !is_near_sample(sampled, count, i + length))
			length++;
		json_object_array_add(
			kept, length > 1 ? gap_row(row_offset(rows, i), length) :
					   json_object_get(json_object_array_get_idx(rows, i)));
	}
}
