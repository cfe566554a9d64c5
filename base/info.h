/* Short ways to read and to build JSON with json-c. */
#pragma once

#include <json-c/json.h>

#include "base/bytes.h"

G_DEFINE_AUTOPTR_CLEANUP_FUNC(json_object, json_object_put)

/* @pointer is a JSON pointer such as "/kernel/release". What is missing is NULL, "" or 0. */
json_object *info_get(json_object *info, const char *pointer);
const char *info_string(json_object *info, const char *pointer);
uint64_t info_number(json_object *info, const char *pointer);
size_t info_length(json_object *info, const char *pointer);

/* Text that is not valid UTF-8 is escaped. NULL sets nothing. */
json_object *info_new_string(const char *value);
void info_set_string(json_object *object, const char *key, const char *value);
void info_set_strings(json_object *object, const char *key, char *const *strings, size_t count);
void info_set_number(json_object *object, const char *key, uint64_t value);
void info_append_string(json_object *array, const char *value);

/* Appends it as one line. */
void info_print(GString *out, json_object *object);

/* Each adds an empty container to @object, and returns it. */
json_object *info_add_object(json_object *object, const char *key);
json_object *info_add_array(json_object *object, const char *key);
json_object *info_append_object(json_object *array);
