/* The per-user cache of what was worked out from input files, in XDG_CACHE_HOME/tprof-vm. */
#pragma once

#include "base/bytes.h"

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

/* Marks @path as just used. Removes the least used of its kind beyond @keep or @size bytes. */
void cache_trim(const char *path, unsigned keep, uint64_t size);
