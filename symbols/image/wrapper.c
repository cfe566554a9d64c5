#include "symbols/image/wrapper.h"

#include <errno.h>
#include <fcntl.h>

#include "base/cache.h"
#include "base/decompress.h"
#include "base/elf_file.h"
#include "base/error.h"
#include "base/file.h"
#include "x86/bzimage.h"

#define MAX_LAYERS 3
#define MAX_PLAIN_SIZE (4 * GIB) /* a vmlinux with DWARF can pass 1 GiB */
#define HEAD_SIZE (4 * KIB)
#define PLAIN_NAME "kernel"

/* Offsets from Microsoft's PE format. */
#define DOS_PE_OFFSET 0x3c
#define PE_SECTION_COUNT 6
#define PE_OPTIONAL_SIZE 20
#define PE_HEADER_SIZE 24
#define SECTION_VIRTUAL_SIZE 8
#define SECTION_FILE_SIZE 16
#define SECTION_FILE_OFFSET 20
#define SECTION_HEADER_SIZE 40

static struct bytes linux_section_header(struct bytes file)
{
	uint64_t pe = bytes_uint(file, DOS_PE_OFFSET, 4);
	uint64_t table = pe + PE_HEADER_SIZE + bytes_uint(file, pe + PE_OPTIONAL_SIZE, 2);
	bool is_pe = bytes_match(file, 0, "MZ", 2) && bytes_match(file, pe, "PE\0\0", 4);

	for (uint64_t i = 0; is_pe && i < bytes_uint(file, pe + PE_SECTION_COUNT, 2); i++)
		if (bytes_match(file, table + i * SECTION_HEADER_SIZE, ".linux\0", 8))
			return bytes_slice(file, table + i * SECTION_HEADER_SIZE,
					   SECTION_HEADER_SIZE);
	return (struct bytes){ 0 };
}

struct bytes wrapper_linux_section(struct bytes file)
{
	struct bytes header = linux_section_header(file);

	/* Either size may be rounded up, so the smaller one is that of the contents. */
	return header.data ? bytes_slice(file, bytes_uint(header, SECTION_FILE_OFFSET, 4),
					 MIN(bytes_uint(header, SECTION_VIRTUAL_SIZE, 4),
					     bytes_uint(header, SECTION_FILE_SIZE, 4))) :
			     header;
}

static bool is_unified(struct bytes file)
{
	return linux_section_header(file).data;
}

static bool write_linux_section(struct bytes file, int fd, GError **error)
{
	struct bytes section = wrapper_linux_section(file);

	if (!section.size)
		return fail(error, "its .linux section is empty or cut off");
	return fd_write_all(fd, section.data, section.size) || fail(error, "%s", g_strerror(errno));
}

/* An initrd is compressed too, and is not worth unpacking. */
static bool is_compressed_kernel(struct bytes file)
{
	g_autoptr(GBytes) head = decompress_head(file, HEAD_SIZE);

	return elf_file_has_magic(bytes_of(head)) || bzimage_has_magic(bytes_of(head)) ||
	       is_unified(bytes_of(head));
}

static bool unwrap_into(const char *path, const char *name, const char *folder, GError **error)
{
	g_autofree char *plain = g_build_filename(folder, name, NULL);
	g_autoptr(GBytes) mapped = file_map(path, NULL);
	struct bytes file = bytes_of(mapped);
	g_autoptr(GError) cause = NULL;
	OWNED_FD fd = open(plain, O_WRONLY | O_CREAT | O_TRUNC | O_CLOEXEC, 0600);

	if (fd < 0)
		(void)fail(&cause, "%s", g_strerror(errno));
	else if (is_unified(file) ? write_linux_section(file, fd, &cause) :
				    is_compressed_kernel(file) &&
					    decompress_to_file(file, MAX_PLAIN_SIZE, fd, &cause))
		return true;
	return fail(error,
		    "cannot unpack '%s': %s\nCopy it again, and check that the cache has room.",
		    path, cause ? cause->message : "it has just changed");
}

char *wrapper_remove(const char *path, GError **error)
{
	g_autofree char *current = g_strdup(path);

	for (unsigned layer = 0; layer < MAX_LAYERS; layer++) {
		g_autoptr(GBytes) file = file_map(current, NULL);
		g_autofree char *folder = NULL;

		if (!is_unified(bytes_of(file)) && !is_compressed_kernel(bytes_of(file)))
			break;
		folder = cache_folder(current, PLAIN_NAME, unwrap_into, error);
		if (!folder)
			return NULL;
		g_free(current);
		current = g_build_filename(folder, PLAIN_NAME, NULL);
	}
	return g_steal_pointer(&current);
}
