/* Every compression that Linux uses for its own image and for modules. */
#pragma once

#include "base/bytes.h"

/* The name of the compression that @data starts with, or NULL. */
const char *decompress_format(struct bytes data);

/* Fails rather than produce more than @limit bytes. */
GBytes *decompress(struct bytes data, size_t limit, GError **error);
bool decompress_to_file(struct bytes data, size_t limit, int fd, GError **error);

/* As much of the first @size bytes as can be read, by which to tell what is inside. */
GBytes *decompress_head(struct bytes data, size_t size);
