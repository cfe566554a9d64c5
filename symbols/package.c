#include "symbols/package.h"

#include <archive.h>
#include <archive_entry.h>
#include <errno.h>
#include <fcntl.h>

#include "symbols/file.h"
#include "x86/error.h"
#include "x86/owned.h"

#define KEPT_PACKAGES 8
#define MAX_UNPACKED_SIZE (8 * GIB)
#define MAX_FILES 100000
#define EXTRACTED_NAME "file"

DEFINE_OWNED_WITH(archive, archive_read_free);

bool package_is_deb(const char *path)
{
	g_autoptr(GBytes) file = file_map(path, NULL);

	return bytes_match(bytes_of(file), 0, "!<arch>\ndebian-binary", 21);
}

static la_ssize_t read_member(struct archive *inner, void *outer, const void **block)
{
	la_int64_t offset;
	size_t size;
	int status = archive_read_data_block(outer, block, &size, &offset);

	if (status == ARCHIVE_EOF)
		return 0;
	return status == ARCHIVE_OK ? (la_ssize_t)size : -1;
}

static bool open_data(struct archive *outer, struct archive *inner, const char *path)
{
	struct archive_entry *entry;

	archive_read_support_format_ar(outer);
	archive_read_support_format_tar(inner);
	archive_read_support_filter_gzip(inner);
	archive_read_support_filter_xz(inner);
	archive_read_support_filter_zstd(inner);
	if (archive_read_open_filename(outer, path, MIB) != ARCHIVE_OK)
		return false;
	while (archive_read_next_header(outer, &entry) == ARCHIVE_OK)
		if (g_str_has_prefix(archive_entry_pathname(entry) ?: "", "data.tar"))
			return archive_read_open(inner, outer, NULL, read_member, NULL) ==
			       ARCHIVE_OK;
	return false;
}

static bool stays_inside(const char *name)
{
	g_auto(GStrv) parts = g_strsplit(name, "/", -1);

	return !g_strv_contains((const char *const *)parts, "..");
}

/* No link is ever made, so no later name can lead out of the folder. */
static bool save_file(struct archive *archive, const char *directory, const char *name)
{
	g_autofree char *path = g_build_filename(directory, name, NULL);
	g_autofree char *parent = g_path_get_dirname(path);
	OWNED_FD fd = -1;

	g_mkdir_with_parents(parent, 0700);
	fd = open(path, O_WRONLY | O_CREAT | O_TRUNC | O_CLOEXEC, 0600);
	return fd >= 0 && archive_read_data_into_fd(archive, fd) == ARCHIVE_OK;
}

static bool unpack_into(const char *path, const char *pattern, const char *directory,
			GError **error)
{
	OWNED(archive) outer = archive_read_new();
	OWNED(archive) inner = archive_read_new();
	int status = open_data(outer, inner, path) ? ARCHIVE_OK : ARCHIVE_FATAL;
	struct archive_entry *entry;
	uint64_t total = 0, files = 0;

	while (status == ARCHIVE_OK &&
	       (status = archive_read_next_header(inner, &entry)) == ARCHIVE_OK) {
		const char *name = archive_entry_pathname(entry) ?: "..";

		total += MIN((uint64_t)archive_entry_size(entry), MAX_UNPACKED_SIZE);
		if (total >= MAX_UNPACKED_SIZE || ++files > MAX_FILES)
			return fail(error,
				    "the package '%s' is past the limit of 8 GiB or %d files", path,
				    MAX_FILES);
		if (archive_entry_filetype(entry) != AE_IFREG || !stays_inside(name) ||
		    (pattern && !g_pattern_match_simple(pattern, name)))
			continue;
		if (!save_file(inner, directory, pattern ? EXTRACTED_NAME : name))
			status = ARCHIVE_FATAL;
		else if (pattern)
			return true;
	}
	if (status != ARCHIVE_EOF)
		return fail(error,
			    "cannot unpack the package '%s': %s\nDownload it again, and check that "
			    "the cache has room.",
			    path,
			    archive_error_string(inner)		?:
				    archive_error_string(outer) ?:
								  "it is damaged");
	return !pattern || fail(error, "the package '%s' has no file like '%s'", path, pattern);
}

static char *unpack(const char *path, const char *pattern, GError **error)
{
	g_autofree char *key = file_stamp(path);
	g_autofree char *full_key = g_strconcat(key, pattern, NULL);
	g_autofree char *directory = cache_path(
		"packages", (struct bytes){ (const uint8_t *)full_key, strlen(full_key) });
	g_autofree char *partial = g_strdup_printf("%s.%d", directory, getpid());
	bool unpacked;

	if (!g_file_test(directory, G_FILE_TEST_IS_DIR)) {
		if (g_mkdir_with_parents(partial, 0700) < 0)
			return fail_null(error,
					 "cannot unpack '%s' into '%s': %s\nSet XDG_CACHE_HOME to "
					 "a folder that you can write.",
					 path, partial, g_strerror(errno));
		unpacked = unpack_into(path, pattern, partial, error);
		if (!unpacked || rename(partial, directory) < 0)
			file_remove_tree(partial);
		if (!unpacked)
			return NULL;
	}
	cache_trim(directory, KEPT_PACKAGES);
	return g_steal_pointer(&directory);
}

char *package_unpack(const char *path, GError **error)
{
	return unpack(path, NULL, error);
}

char *package_extract(const char *path, const char *pattern, GError **error)
{
	g_autofree char *directory = unpack(path, pattern, error);

	return directory ? g_build_filename(directory, EXTRACTED_NAME, NULL) : NULL;
}
