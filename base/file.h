/* Input files, and the per-user cache of what was worked out from them. */
#pragma once

#include "base/bytes.h"
#include "base/owned.h"

/* The contents of a regular file, mapped. */
GBytes *file_map(const char *path, GError **error);

/* The contents of a file or a pipe, refused once they pass @limit. */
GBytes *file_read(const char *path, size_t limit, GError **error);

/* The same as text, which is UTF-8. It may be compressed, or behind a byte-order mark. */
char *file_read_text(const char *path, size_t limit, GError **error);

/* Cuts the first line off @rest, whichever way it ends. */
char *file_take_line(char **rest);

/* A text that changes whenever the file does, without reading it. */
char *file_stamp(const char *path);

/* The same for its contents alone: "SIZE MTIME", which mv and cp -p keep. NULL if it is missing. */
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

/* The cache only saves time: an entry that is missing or damaged is NULL, and a store may fail. */
char *cache_path(const char *kind, struct bytes key);
GBytes *cache_load(const char *path);
void cache_store(const char *path, struct bytes contents);

/*
 * The folder that @fill made, now or earlier, from the file @source as it is today. @key tells
 * apart the folders of one file, and may be NULL.
 */
char *cache_folder(const char *source, const char *key,
		   bool (*fill)(const char *source, const char *key, const char *folder,
				GError **error),
		   GError **error);

/* Marks @path as just used, and removes the least used of its kind beyond @keep. */
void cache_trim(const char *path, unsigned keep);

/* The same, and also beyond @size bytes on the disk. */
void cache_trim_to_size(const char *path, unsigned keep, uint64_t size);
