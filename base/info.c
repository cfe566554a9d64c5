#include "base/info.h"

#include "base/text.h"

json_object *info_get(json_object *info, const char *pointer)
{
	json_object *value;

	return json_pointer_get(info, pointer, &value) == 0 ? value : NULL;
}

const char *info_string(json_object *info, const char *pointer)
{
	json_object *value = info_get(info, pointer);

	return json_object_is_type(value, json_type_string) ? json_object_get_string(value) : "";
}

uint64_t info_number(json_object *info, const char *pointer)
{
	return json_object_get_uint64(info_get(info, pointer));
}

size_t info_length(json_object *info, const char *pointer)
{
	json_object *value = info_get(info, pointer);

	return json_object_is_type(value, json_type_array) ? json_object_array_length(value) : 0;
}

json_object *info_new_string(const char *value)
{
	g_autofree char *valid = g_utf8_validate(value, -1, NULL) ? NULL : text_escape(value);

	return json_object_new_string(valid ?: value);
}

void info_set_string(json_object *object, const char *key, const char *value)
{
	if (value)
		json_object_object_add(object, key, info_new_string(value));
}

void info_set_number(json_object *object, const char *key, uint64_t value)
{
	json_object_object_add(object, key, json_object_new_uint64(value));
}

void info_append_string(json_object *array, const char *value)
{
	json_object_array_add(array, info_new_string(value));
}

json_object *info_add_object(json_object *object, const char *key)
{
	json_object *added = json_object_new_object();

	json_object_object_add(object, key, added);
	return added;
}

json_object *info_add_array(json_object *object, const char *key)
{
	json_object *added = json_object_new_array();

	json_object_object_add(object, key, added);
	return added;
}

json_object *info_append_object(json_object *array)
{
	json_object *added = json_object_new_object();

	json_object_array_add(array, added);
	return added;
}

void info_print(GString *out, json_object *object)
{
	g_string_append(out,
			json_object_to_json_string_ext(
				object, JSON_C_TO_STRING_SPACED | JSON_C_TO_STRING_NOSLASHESCAPE));
	g_string_append_c(out, '\n');
}

void info_set_strings(json_object *object, const char *key, char *const *strings, size_t count)
{
	json_object *list = info_add_array(object, key);

	for (size_t i = 0; i < count; i++)
		info_append_string(list, strings[i]);
}
