#include "base/json.h"

#include "base/text.h"

json_object *json_get(json_object *root, const char *pointer)
{
	json_object *value;

	return json_pointer_get(root, pointer, &value) == 0 ? value : NULL;
}

const char *json_get_string(json_object *root, const char *pointer)
{
	json_object *value = json_get(root, pointer);

	return json_object_is_type(value, json_type_string) ? json_object_get_string(value) : "";
}

uint64_t json_get_number(json_object *root, const char *pointer)
{
	return json_object_get_uint64(json_get(root, pointer));
}

size_t json_get_length(json_object *root, const char *pointer)
{
	json_object *value = json_get(root, pointer);

	return json_object_is_type(value, json_type_array) ? json_object_array_length(value) : 0;
}

json_object *json_new_string(const char *value)
{
	g_autofree char *valid = g_utf8_validate(value, -1, NULL) ? NULL : text_escape(value);

	return json_object_new_string(valid ?: value);
}

void json_set_string(json_object *object, const char *key, const char *value)
{
	if (value)
		json_object_object_add(object, key, json_new_string(value));
}

void json_set_escaped(json_object *object, const char *key, const char *value)
{
	g_autofree char *safe = text_escape(value);

	json_set_string(object, key, safe);
}

void json_set_number(json_object *object, const char *key, uint64_t value)
{
	json_object_object_add(object, key, json_object_new_uint64(value));
}

void json_append_string(json_object *array, const char *value)
{
	json_object_array_add(array, json_new_string(value));
}

json_object *json_add_object(json_object *object, const char *key)
{
	json_object *added = json_object_new_object();

	json_object_object_add(object, key, added);
	return added;
}

json_object *json_add_array(json_object *object, const char *key)
{
	json_object *added = json_object_new_array();

	json_object_object_add(object, key, added);
	return added;
}

json_object *json_append_object(json_object *array)
{
	json_object *added = json_object_new_object();

	json_object_array_add(array, added);
	return added;
}

json_object *json_copy_members(json_object *to, json_object *from)
{
	struct json_object_iter member;

	if (json_object_is_type(from, json_type_object))
		json_object_object_foreachC (from, member)
			json_object_object_add(to, member.key, json_object_get(member.val));
	return to;
}

void json_print(GString *out, json_object *object)
{
	g_string_append(out,
			json_object_to_json_string_ext(
				object, JSON_C_TO_STRING_SPACED | JSON_C_TO_STRING_NOSLASHESCAPE));
	g_string_append_c(out, '\n');
}

void json_set_strings(json_object *object, const char *key, char *const *strings, size_t count)
{
	json_object *list = json_add_array(object, key);

	for (size_t i = 0; i < count; i++)
		json_append_string(list, strings[i]);
}
