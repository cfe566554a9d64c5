#include "symbols/debug/types.h"

uint64_t types_offset(struct types *types, uint64_t type, const char *path)
{
	g_auto(GStrv) steps = g_strsplit(path, ".", -1);
	struct member_search search = { 0 };

	for (char **step = steps; *step && type; step++) {
		uint64_t size = 0;

		search = (struct member_search){ *step, search.offset, TYPES_MAX_MEMBERS };
		if (g_ascii_isdigit(**step))
			type = types->array_element(types, type, &size);
		else
			type = types->find_member(types, type, &search, 0);
		search.offset += size * g_ascii_strtoull(*step, NULL, 10);
	}
	return type && *steps ? search.offset : TYPES_NO_OFFSET;
}
