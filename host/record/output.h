/* The file that a recording goes to, and its chunks. */
#pragma once

#include "host/profile/format.h"

/* Says early, and without touching anything, whether output_create() would fail. */
bool output_check(const char *path, GError **error);

/* Keeps an earlier file as PATH.old, and starts a new one. Returns its descriptor, or -1. */
int output_create(const char *path, GError **error);

/* Starts a recording in the empty file @fd. Returns a descriptor of its own, or -1. */
int output_adopt(int fd, GError **error);

/* Sets errno if it fails. */
bool output_write_chunk(int fd, enum chunk_type type, struct bytes contents);

/* The same, of @count parts in a row that hold unlike data, and compress better apart. */
bool output_write_parts(int fd, enum chunk_type type, const struct bytes *parts, size_t count);
