/* Where a command's result goes, a piece at a time. A file is either whole or left as it was. */
#pragma once

#include "base/bytes.h"
#include "base/owned.h"

struct destination;

/* Standard output if @path is NULL or "-". Nothing is touched before the first write. */
struct destination *destination_new(const char *path);

/* Throws away a file that was not finished. */
void destination_free(struct destination *destination);
DEFINE_OWNED(destination);

bool destination_write(struct destination *destination, const GString *text, GError **error);

/* Writes the last piece, and puts the file in its place. */
bool destination_finish(struct destination *destination, const GString *text, GError **error);

/*
 * For a file that is read as it grows, such as a log. Returns a descriptor, or -1. Other runs keep
 * off the file, which holds what it held until destination_restart().
 */
int destination_open_live(const char *path, GError **error);
bool destination_restart(int fd, const char *path, GError **error);
