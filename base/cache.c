#include "base/cache.h"

#include <errno.h>
#include <fcntl.h>
#include <stdio.h>
#include <sys/stat.h>

#include <xxhash.h>

#include "base/error.h"
#include "base/file.h"

#define CACHE_ENTRIES 16
#define CACHE_FOLDERS 8

char *cache_path(const char *kind, struct bytes key)
{
	XXH128_hash_t hash = XXH3_128bits(key.data, key.size);

	return g_strdup_printf("%s/tprof-vm/%s/%016" G_GINT64_MODIFIER "x%016" G_GINT64_MODIFIER
			       "x",
			       g_get_user_cache_dir(), kind, hash.high64, hash.low64);
}

/* An entry is the hash of its contents, then the contents. */
GBytes *cache_load(const char *path)
{
	g_autoptr(GBytes) file = file_map(path, NULL);
	struct cursor cursor = { .bytes = bytes_of(file) };
	uint64_t hash = cursor_uint(&cursor, sizeof(hash));
	struct bytes contents = cursor_bytes(&cursor, cursor_left(&cursor));

	if (cursor.failed || hash != XXH3_64bits(contents.data, contents.size))
		return NULL;
	utimensat(AT_FDCWD, path, NULL, 0);
	return g_bytes_new_from_bytes(file, sizeof(hash), contents.size);
}

void cache_store(const char *path, struct bytes contents)
{
	g_autofree char *directory = g_path_get_dirname(path);
	uint64_t hash = XXH3_64bits(contents.data, contents.size);
	g_autofree char *nameless = NULL;
	OWNED_FD fd = -1;

	/* The entry has no name until it is whole, so an interrupted store leaves nothing. */
	g_mkdir_with_parents(directory, 0700);
	fd = open(directory, O_TMPFILE | O_WRONLY | O_CLOEXEC, 0600);
	if (fd < 0 || !fd_write_all(fd, &hash, sizeof(hash)) ||
	    !fd_write_all(fd, contents.data, contents.size))
		return;
	nameless = g_strdup_printf("/proc/self/fd/%d", fd);
	unlink(path);
	if (linkat(AT_FDCWD, nameless, AT_FDCWD, path, AT_SYMLINK_FOLLOW) == 0)
		cache_trim(path, CACHE_ENTRIES, UINT64_MAX);
}

static int64_t last_use(const char *path)
{
	struct stat status;

	return lstat(path, &status) == 0 ? status.st_mtime : 0;
}

static int compare_newest_first(const void *left, const void *right)
{
	int64_t a = last_use(*(char *const *)left), b = last_use(*(char *const *)right);

	return (a < b) - (a > b);
}

void cache_trim(const char *path, unsigned keep, uint64_t size)
{
	g_autofree char *directory = g_path_get_dirname(path);
	g_autoptr(GPtrArray) entries = g_ptr_array_new_with_free_func(g_free);
	g_autoptr(GDir) listing = g_dir_open(directory, 0, NULL);
	uint64_t used = 0;
	const char *name;

	utimensat(AT_FDCWD, path, NULL, 0);
	while (listing && (name = g_dir_read_name(listing)))
		g_ptr_array_add(entries, g_build_filename(directory, name, NULL));
	g_ptr_array_sort(entries, compare_newest_first);
	for (guint i = 0; i < entries->len; i++) {
		if (size != UINT64_MAX)
			used += file_size_on_disk(entries->pdata[i]);
		if ((i >= keep || used > size) && strcmp(entries->pdata[i], path) != 0)
			file_remove_tree(entries->pdata[i]);
	}
}

char *cache_folder(const char *source, const char *key,
		   bool (*fill)(const char *source, const char *key, const char *folder,
				GError **error),
		   GError **error)
{
	g_autofree char *stamp = file_stamp(source);
	g_autofree char *full_key = g_strconcat(stamp, key, NULL);
	g_autofree char *folder = cache_path(
		"packages", (struct bytes){ (const uint8_t *)full_key, strlen(full_key) });
	g_autofree char *partial = g_strdup_printf("%s.%d", folder, getpid());
	bool filled;

	if (!g_file_test(folder, G_FILE_TEST_IS_DIR)) {
		if (g_mkdir_with_parents(partial, 0700) < 0)
			return fail_null(error,
					 "cannot unpack '%s' into '%s': %s\nSet XDG_CACHE_HOME to "
					 "a folder that you can write.",
					 source, partial, g_strerror(errno));
		filled = fill(source, key, partial, error);
		if (!filled || rename(partial, folder) < 0)
			file_remove_tree(partial);
		if (!filled)
			return NULL;
	}
	cache_trim(folder, CACHE_FOLDERS, UINT64_MAX);
	return g_steal_pointer(&folder);
}
