/* Reading files, walking folders, and temporary files that have no name. */
#pragma once

#include "base/bytes.h"
#include "base/owned.h"

/* For reading; or -1. Anything else is left alone, as to open a pipe or a device can change it. */
int file_open_regular(const char *path);

/* The contents of a regular file, mapped. */
GBytes *file_map(const char *path, GError **error);

/* The contents of a file or a pipe, refused once they pass @limit. */
GBytes *file_read(const char *path, size_t limit, GError **error);

/* The same as text, which is UTF-8. It may be compressed, or behind a byte-order mark. */
char *file_read_text(const char *path, size_t limit, GError **error);

/* Cuts the first line off @rest and returns it. A line ends with LF, CR or CRLF. */
char *file_take_line(char **rest);

/* A text that changes whenever the file does, without reading it. */
char *file_stamp(const char *path);

/* "SIZE MTIME", which changes with the file too, but survives mv and cp -p. NULL if missing. */
char *file_version(const char *path);

/* A nameless file that holds @contents, or -1. Nothing is left of it once it is closed. */
int file_in_memory(const char *name, struct bytes contents, GError **error);

/* An empty nameless file that may outgrow memory, or -1. */
int file_on_disk(GError **error);
const char *file_disk_folder(void); /* where that is */

/* The regular files below @directory that @wanted accepts, sorted. Links to folders are skipped. */
GPtrArray *file_find(const char *directory, bool (*wanted)(const char *name));

/* Removes a folder of our own making, with all that is in it. */
void file_remove_tree(const char *path);

/* The room that the file or folder at @path takes, in bytes. */
uint64_t file_size_on_disk(const char *path);
