#include "symbols/linux/string_field.h"

enum string_use string_field_use(const char *name, bool is_const)
{
	if (!is_const)
		return STRING_IF_ASKED;
	return strstr(name, "buf") ? STRING_IN_KERNEL : STRING_ALWAYS;
}

void string_field_add(struct values *out, const char *name, enum string_use use,
		      struct guest_memory *memory, uint64_t gva)
{
	bool is_string = use == STRING_ALWAYS || (use == STRING_IN_KERNEL && gva_is_kernel(gva));
	char text[VALUE_MAX_TEXT];

	if (is_string && paging_read_string(&memory->paging, gva, text, sizeof(text)))
		values_add(out, (struct value){ name, VALUE_STRING, gva, text });
	else
		values_add(out, (struct value){ name, VALUE_ADDRESS, gva, NULL });
}
