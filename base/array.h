/* GArrays as tables by a small number, which grow as they are used and start as zeros. */
#pragma once

#include <glib.h>

#define array_new(type) g_array_new(false, true, sizeof(type))

/* Earlier slots may move. */
static inline void *array_slot(GArray *array, guint index)
{
	if (index >= array->len)
		g_array_set_size(array, index + 1);
	return array->data + (size_t)index * g_array_get_element_size(array);
}
