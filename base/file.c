#include "base/file.h"

#include <fcntl.h>
#include <fts.h>
#include <stdio.h>
#include <sys/mman.h>
#include <sys/stat.h>

#include "base/decompress.h"
#include "base/error.h"
#include "base/sorted.h"

#define MAX_WALKED_FILES 1000000

int file_open_regular(const char *path)
{
	if (!g_file_test(path, G_FILE_TEST_IS_REGULAR))
		return -1;
	return open(path, O_RDONLY | O_CLOEXEC | O_NONBLOCK);
}

GBytes *file_map(const char *path, GError **error)
{
	OWNED_FD fd = open(path, O_RDONLY | O_CLOEXEC | O_NONBLOCK);
	g_autoptr(GMappedFile) mapping = NULL;
	struct stat status;

	if (fd < 0 || fstat(fd, &status) < 0)
		return fail_null(error, "cannot open '%s': %s", path, g_strerror(errno));
	if (!S_ISREG(status.st_mode))
		return fail_null(error, "cannot read '%s': it is not a regular file", path);
	mapping = g_mapped_file_new_from_fd(fd, false, error);
	return mapping ? g_mapped_file_get_bytes(mapping) : NULL;
}

GBytes *file_read(const char *path, size_t limit, GError **error)
{
	OWNED_FD fd = open(path, O_RDONLY | O_CLOEXEC);
	g_autoptr(GByteArray) contents = g_byte_array_new();
	uint8_t buffer[64 * KIB];
	ssize_t size;

	if (fd < 0)
		return fail_null(error, "cannot open '%s': %s", path, g_strerror(errno));
	while ((size = TEMP_FAILURE_RETRY(read(fd, buffer, sizeof(buffer)))) > 0) {
		if (contents->len + (size_t)size > limit)
			return fail_null(error, "'%s' is larger than the limit of %zu MiB", path,
					 limit / MIB);
		g_byte_array_append(contents, buffer, (guint)size);
	}
	if (size < 0)
		return fail_null(error, "cannot read '%s': %s", path, g_strerror(errno));
	return g_byte_array_free_to_bytes(g_steal_pointer(&contents));
}

static char *decode_text(struct bytes file, const char *path, GError **error)
{
	size_t mark = bytes_match(file, 0, "\xef\xbb\xbf", 3) ? 3 : 0;
	const char *text = file.size ? (const char *)file.data + mark : "";

	if (g_utf8_validate_len(text, file.size - mark, NULL))
		return g_strndup(text, file.size - mark);
	if (bytes_match(file, 0, "\177ELF", 4))
		return fail_null(error, "'%s' is not a text file\nFor an ELF file, use --vmlinux.",
				 path);
	return fail_null(error,
			 "'%s' is not text in UTF-8\nSave it as UTF-8, or convert it, as with "
			 "'iconv -f UTF-16 -t UTF-8'.",
			 path);
}

char *file_read_text(const char *path, size_t limit, GError **error)
{
	g_autoptr(GBytes) file = file_read(path, limit, error);
	g_autoptr(GBytes) plain = NULL;

	if (file)
		plain = decompress_format(bytes_of(file)) ?
				decompress(bytes_of(file), limit, error) :
				g_bytes_ref(file);
	return plain ? decode_text(bytes_of(plain), path, error) : NULL;
}

char *file_take_line(char **rest)
{
	char *line = *rest, *end = line + strcspn(line, "\r\n");

	*rest = end + (end[0] != '\0') + (end[0] == '\r' && end[1] == '\n');
	*end = '\0';
	return line;
}

char *file_stamp(const char *path)
{
	g_autofree char *absolute = g_canonicalize_filename(path, NULL);
	struct stat status = { 0 };

	stat(path, &status);
	return g_strdup_printf("%s %ld %ld.%ld\n", absolute, status.st_size, status.st_ctim.tv_sec,
			       status.st_ctim.tv_nsec);
}

char *file_version(const char *path)
{
	struct stat status;

	if (stat(path, &status) < 0)
		return NULL;
	return g_strdup_printf("%ld %ld.%09ld", status.st_size, status.st_mtim.tv_sec,
			       status.st_mtim.tv_nsec);
}

/* Not /tmp, which is often memory. */
const char *file_disk_folder(void)
{
	return g_getenv("TMPDIR") ?: "/var/tmp";
}

int file_on_disk(GError **error)
{
	int fd = open(file_disk_folder(), O_TMPFILE | O_RDWR | O_CLOEXEC, 0600);

	return fd >= 0 ? fd : file_in_memory("temporary", (struct bytes){ 0 }, error);
}

int file_in_memory(const char *name, struct bytes contents, GError **error)
{
	OWNED_FD fd = memfd_create(name, MFD_CLOEXEC);

	if (fd >= 0 && fd_write_all(fd, contents.data, contents.size))
		return fd_steal(&fd);
	return fail_fd(error, "cannot make the memory file '%s': %s", name, g_strerror(errno));
}

G_DEFINE_AUTOPTR_CLEANUP_FUNC(FTS, fts_close)

static FTS *walk_open(const char *root, int options)
{
	return fts_open((char *[]){ (char *)root, NULL }, FTS_PHYSICAL | FTS_NOCHDIR | options,
			NULL);
}

GPtrArray *file_find(const char *directory, bool (*wanted)(const char *name))
{
	GPtrArray *paths = g_ptr_array_new_with_free_func(g_free);
	g_autoptr(FTS) walk = walk_open(directory, FTS_COMFOLLOW | FTS_NOSTAT);
	FTSENT *entry;

	for (unsigned seen = 0; walk && seen < MAX_WALKED_FILES && (entry = fts_read(walk)); seen++)
		if (wanted(entry->fts_name) && g_file_test(entry->fts_path, G_FILE_TEST_IS_REGULAR))
			g_ptr_array_add(paths, g_strdup(entry->fts_path));
	g_ptr_array_sort(paths, sorted_compare_strings);
	return paths;
}

void file_remove_tree(const char *path)
{
	g_autoptr(FTS) walk = walk_open(path, FTS_XDEV);

	for (FTSENT *entry; walk && (entry = fts_read(walk));)
		if (entry->fts_info != FTS_D)
			(void)remove(entry->fts_path);
}

uint64_t file_size_on_disk(const char *path)
{
	g_autoptr(FTS) walk = walk_open(path, FTS_XDEV);
	uint64_t size = 0;

	for (FTSENT *entry; walk && (entry = fts_read(walk));)
		if (entry->fts_info == FTS_F)
			size += (uint64_t)entry->fts_statp->st_blocks * S_BLKSIZE;
	return size;
}
