/* Short ways to read and to build JSON with json-c. */
#pragma once

#include <json-c/json.h>

#include "base/bytes.h"

G_DEFINE_AUTOPTR_CLEANUP_FUNC(json_object, json_object_put)

/* @pointer is a JSON pointer such as "/return/status". What is missing is NULL, "" or 0. */
json_object *json_get(json_object *root, const char *pointer);
const char *json_get_string(json_object *root, const char *pointer);
uint64_t json_get_number(json_object *root, const char *pointer);
size_t json_get_length(json_object *root, const char *pointer);

/* Text that is not valid UTF-8 is escaped. json_set_string() sets nothing for NULL. */
json_object *json_new_string(const char *value);
void json_set_string(json_object *object, const char *key, const char *value);
void json_set_escaped(json_object *object, const char *key, const char *value);
void json_set_strings(json_object *object, const char *key, char *const *strings, size_t count);
void json_set_number(json_object *object, const char *key, uint64_t value);
void json_append_string(json_object *array, const char *value);

/* Returns @to, which shares the values of @from if that is an object. */
json_object *json_copy_members(json_object *to, json_object *from);

/* Appends it as one line. */
void json_print(GString *out, json_object *object);

/* Each adds an empty container to @object, and returns it. */
json_object *json_add_object(json_object *object, const char *key);
json_object *json_add_array(json_object *object, const char *key);
json_object *json_append_object(json_object *array);
