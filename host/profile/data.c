#include "host/profile/data.h"

#include "x86/regs.h"

static bool find_address(struct bytes fields, struct value *value)
{
	return (value_find(fields, DATA_ADDRESS, value) || value_find(fields, DATA_LOCK, value)) &&
	       value->type == VALUE_ADDRESS;
}

char *data_member_name(struct bytes fields)
{
	struct value address, member;
	GString *name;

	if (!find_address(fields, &address))
		return NULL;
	name = g_string_new(NULL);
	value_format(name, value_find(fields, DATA_MEMBER, &member) ? &member : &address);
	return g_string_free(name, false);
}

/* A dot before a digit belongs to the name of a function's static variable. */
char *data_type_name(struct bytes fields)
{
	struct value address, member;
	char *name, *dot;

	if (!find_address(fields, &address))
		return NULL;
	if (!*address.text && !value_find(fields, DATA_MEMBER, &member))
		return g_strdup(gva_is_kernel(address.number) ? "[unknown]" : "[user]");
	name = data_member_name(fields);
	name[strcspn(name, "+")] = '\0';
	if ((dot = strchr(name, '.')) && !g_ascii_isdigit(dot[1]))
		*dot = '\0';
	return name;
}
