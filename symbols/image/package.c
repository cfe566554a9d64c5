#include "symbols/image/package.h"

#include <archive.h>
#include <archive_entry.h>
#include <fcntl.h>

#include "base/cache.h"
#include "base/decompress.h"
#include "base/elf_file.h"
#include "base/error.h"
#include "base/file.h"
#include "base/owned.h"

#define MAX_UNPACKED_SIZE (8 * GIB)
#define MAX_FILES 100000
#define EXTRACTED_NAME "file"

DEFINE_OWNED_WITH(archive, archive_read_free);

#define TAR_HEADER_SIZE 512

static bool is_deb(struct bytes file)
{
	return bytes_match(file, 0, "!<arch>\ndebian-binary", 21);
}

static bool is_rpm(struct bytes file)
{
	return bytes_match(file, 0, "\xed\xab\xee\xdb", 4);
}

static bool is_tar(struct bytes file)
{
	g_autoptr(GBytes) head =
		decompress_format(file) ? decompress_head(file, TAR_HEADER_SIZE) : NULL;

	return bytes_match(head ? bytes_of(head) : file, 257, "ustar", 5);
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

static bool open_deb(struct archive *outer, struct archive *inner, const char *path)
{
	struct archive_entry *entry;

	archive_read_support_format_ar(outer);
	archive_read_support_format_tar(inner);
	if (archive_read_open_filename(outer, path, MIB) != ARCHIVE_OK)
		return false;
	while (archive_read_next_header(outer, &entry) == ARCHIVE_OK)
		if (g_str_has_prefix(archive_entry_pathname(entry) ?: "", "data.tar"))
			return archive_read_open(inner, outer, NULL, read_member, NULL) ==
			       ARCHIVE_OK;
	return false;
}

static bool open_rpm(struct archive *outer, struct archive *inner, const char *path)
{
	archive_read_support_filter_rpm(inner);
	archive_read_support_format_cpio(inner);
	return archive_read_open_filename(inner, path, MIB) == ARCHIVE_OK;
}

static bool open_tar(struct archive *outer, struct archive *inner, const char *path)
{
	archive_read_support_format_tar(inner);
	return archive_read_open_filename(inner, path, MIB) == ARCHIVE_OK;
}

static const struct kind {
	bool (*matches)(struct bytes file);
	/* Makes @inner give the package's files. It may read them from @outer. */
	bool (*open)(struct archive *outer, struct archive *inner, const char *path);
} kinds[] = { { is_deb, open_deb }, { is_rpm, open_rpm }, { is_tar, open_tar } };

static const struct kind *find_kind(const char *path)
{
	g_autoptr(GBytes) file = file_map(path, NULL);

	for (size_t i = 0; i < G_N_ELEMENTS(kinds); i++)
		if (kinds[i].matches(bytes_of(file)))
			return &kinds[i];
	return NULL;
}

bool package_recognize(const char *path)
{
	return find_kind(path);
}

static bool open_data(struct archive *outer, struct archive *inner, const char *path)
{
	const struct kind *kind = find_kind(path);

	archive_read_support_filter_bzip2(inner);
	archive_read_support_filter_gzip(inner);
	archive_read_support_filter_lz4(inner);
	archive_read_support_filter_lzma(inner);
	archive_read_support_filter_xz(inner);
	archive_read_support_filter_zstd(inner);
	return kind && kind->open(outer, inner, path);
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

/* A pattern for a vmlinux also matches vmlinux.h and vmlinux.lds, so the contents are checked. */
static bool has_extracted_code(const char *directory)
{
	g_autofree char *path = g_build_filename(directory, EXTRACTED_NAME, NULL);
	g_autoptr(GBytes) file = file_map(path, NULL);
	g_autoptr(GBytes) head = decompress_head(bytes_of(file), SELFMAG);

	return elf_file_has_magic(bytes_of(file)) || elf_file_has_magic(bytes_of(head));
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
		else if (pattern && has_extracted_code(directory))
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
	return !pattern || fail(error, "the package '%s' has no ELF file like '%s'", path, pattern);
}

char *package_unpack(const char *path, GError **error)
{
	return cache_folder(path, NULL, unpack_into, error);
}

char *package_extract(const char *path, const char *pattern, GError **error)
{
	g_autofree char *directory = cache_folder(path, pattern, unpack_into, error);

	return directory ? g_build_filename(directory, EXTRACTED_NAME, NULL) : NULL;
}
