/* The file that a recording goes to, and its chunks. */
#pragma once

#include "host/profile/format.h"

/* Starts a recording in the empty file @fd. Returns a descriptor of its own, or -1. */
int output_adopt(int fd, const char *name, GError **error);

/* Sets errno if it fails. */
bool output_write_chunk(int fd, enum chunk_type type, struct bytes contents);

/* The same, of @count parts in a row that hold unlike data, and compress better apart. */
bool output_write_parts(int fd, enum chunk_type type, const struct bytes *parts, size_t count);
