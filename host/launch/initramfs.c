#include "host/launch/initramfs.h"

#include <archive.h>
#include <archive_entry.h>
#include <fts.h>
#include <sys/stat.h>
#include <sys/sysmacros.h>

#include "base/error.h"
#include "base/file.h"

#define MAX_FILES 200000

struct entry {
	char *path;
	unsigned mode; /* with the type */
	time_t modified;
	dev_t device;
	char *host_path;
	uint64_t host_size;
	char *link_target;
	GBytes *data;
};

struct initramfs {
	GPtrArray *entries; /* each after its parent */
	GHashTable *by_path;
	uint64_t host_bytes;
};

static void free_entry(void *pointer)
{
	struct entry *entry = pointer;

	g_free(entry->path);
	g_free(entry->host_path);
	g_free(entry->link_target);
	g_bytes_unref(entry->data);
	g_free(entry);
}

/* Returns NULL if the path is taken. */
static struct entry *add(struct initramfs *initramfs, const char *path, unsigned mode)
{
	g_autofree char *parent = g_path_get_dirname(path);
	struct entry *entry;

	if (strcmp(path, "/") == 0 || initramfs_has(initramfs, path))
		return NULL;
	add(initramfs, parent, S_IFDIR | 0755);
	entry = g_new0(struct entry, 1);
	entry->path = g_strdup(path);
	entry->mode = mode;
	g_ptr_array_add(initramfs->entries, entry);
	g_hash_table_insert(initramfs->by_path, entry->path, entry);
	return entry;
}

struct initramfs *initramfs_new(void)
{
	struct initramfs *initramfs = g_new0(struct initramfs, 1);

	initramfs->entries = g_ptr_array_new_with_free_func(free_entry);
	initramfs->by_path = g_hash_table_new(g_str_hash, g_str_equal);
	return initramfs;
}

void initramfs_free(struct initramfs *initramfs)
{
	g_hash_table_unref(initramfs->by_path);
	g_ptr_array_unref(initramfs->entries);
	g_free(initramfs);
}

void initramfs_add_data(struct initramfs *initramfs, const char *path, GBytes *data, unsigned mode)
{
	struct entry *entry = add(initramfs, path, S_IFREG | mode);

	if (entry)
		entry->data = data;
	else
		g_bytes_unref(data);
}

void initramfs_add_link(struct initramfs *initramfs, const char *path, const char *target)
{
	struct entry *entry = add(initramfs, path, S_IFLNK | 0777);

	if (entry)
		entry->link_target = g_strdup(target);
}

void initramfs_add_directory(struct initramfs *initramfs, const char *path, unsigned mode)
{
	add(initramfs, path, S_IFDIR | mode);
}

void initramfs_add_device(struct initramfs *initramfs, const char *path, unsigned major,
			  unsigned minor)
{
	struct entry *entry = add(initramfs, path, S_IFCHR | 0666);

	if (entry)
		entry->device = makedev(major, minor);
}

static bool add_found(struct initramfs *initramfs, const char *path, const FTSENT *found,
		      GPtrArray *programs, GError **error)
{
	const struct stat *status = found->fts_statp;
	struct entry *entry;

	if (found->fts_info == FTS_NS || found->fts_info == FTS_DNR || found->fts_info == FTS_ERR ||
	    (found->fts_info == FTS_SLNONE && !found->fts_level))
		return fail(error, "cannot copy '%s' into the guest: %s", found->fts_path,
			    g_strerror(found->fts_errno ?: ENOENT));
	if (found->fts_info == FTS_DEFAULT && !found->fts_level)
		return fail(error, "cannot copy '%s' into the guest: it is not a file or a folder",
			    found->fts_path);
	/* Sockets, FIFOs and devices inside a folder would mean nothing in the guest. */
	if (found->fts_info == FTS_DP || found->fts_info == FTS_DEFAULT ||
	    !(entry = add(initramfs, path, status->st_mode)))
		return true;
	entry->modified = status->st_mtime;
	if (S_ISLNK(status->st_mode))
		entry->link_target = g_file_read_link(found->fts_path, NULL) ?: g_strdup(".");
	if (!S_ISREG(status->st_mode))
		return true;
	entry->host_path = g_canonicalize_filename(found->fts_path, NULL);
	if (programs && (status->st_mode & 0111))
		g_ptr_array_add(programs, g_strdup(entry->host_path));
	entry->host_size = (uint64_t)status->st_size;
	initramfs->host_bytes += entry->host_size;
	if (initramfs->host_bytes > GIB || initramfs->entries->len > MAX_FILES)
		return fail(error,
			    "the files to copy into the guest pass the limit of 1 GiB or %d files\n"
			    "Use --share for large folders.",
			    MAX_FILES);
	return true;
}

/* The order of a folder differs from one file system, and one checkout, to the next. */
static int compare_names(const FTSENT **a, const FTSENT **b)
{
	return strcmp((*a)->fts_name, (*b)->fts_name);
}

bool initramfs_add_host(struct initramfs *initramfs, const char *path, const char *host_path,
			GPtrArray *programs, GError **error)
{
	g_autofree char *root = g_strdup(host_path);
	FTS *walk = fts_open((char *[]){ root, NULL }, FTS_PHYSICAL | FTS_COMFOLLOW | FTS_NOCHDIR,
			     compare_names);
	const FTSENT *found;
	bool added = true;

	if (!walk)
		return fail(error, "cannot copy '%s' into the guest: %s", host_path,
			    g_strerror(errno));
	while (added && (found = fts_read(walk))) {
		g_autofree char *inner = g_build_filename(
			path, found->fts_level ? found->fts_path + strlen(root) : NULL, NULL);

		added = add_found(initramfs, inner, found, programs, error);
	}
	fts_close(walk);
	return added;
}

void initramfs_replace(struct initramfs *initramfs, const char *path, GBytes *data)
{
	struct entry *entry = g_hash_table_lookup(initramfs->by_path, path);

	g_bytes_unref(entry->data);
	entry->data = data;
}

void initramfs_forget_times(struct initramfs *initramfs)
{
	for (guint i = 0; i < initramfs->entries->len; i++)
		((struct entry *)initramfs->entries->pdata[i])->modified = 0;
}

bool initramfs_has(const struct initramfs *initramfs, const char *path)
{
	return g_hash_table_contains(initramfs->by_path, path);
}

const char *initramfs_source(const struct initramfs *initramfs, const char *path)
{
	const struct entry *entry = g_hash_table_lookup(initramfs->by_path, path);

	return entry ? entry->host_path : NULL;
}

GPtrArray *initramfs_sources_of_size(const struct initramfs *initramfs, uint64_t size)
{
	GPtrArray *paths = g_ptr_array_new();

	for (guint i = 0; i < initramfs->entries->len; i++) {
		const struct entry *entry = initramfs->entries->pdata[i];

		if (entry->host_path && entry->host_size == size)
			g_ptr_array_add(paths, entry->host_path);
	}
	return paths;
}

DEFINE_OWNED_WITH(archive, archive_write_free);
DEFINE_OWNED(archive_entry);

static bool write_entry(struct archive *archive, const struct entry *entry, guint inode,
			GError **error)
{
	OWNED(archive_entry) header = archive_entry_new();
	g_autoptr(GBytes) file = entry->host_path ? file_map(entry->host_path, error) : NULL;
	struct bytes data = bytes_of(entry->data ?: file);

	if (entry->host_path && !file)
		return false;
	archive_entry_set_pathname(header, entry->path + 1);
	archive_entry_set_mode(header, entry->mode);
	archive_entry_set_mtime(header, entry->modified, 0);
	archive_entry_set_ino(header, inode);
	archive_entry_set_nlink(header, 1);
	archive_entry_set_size(header, (la_int64_t)data.size);
	archive_entry_set_symlink(header, entry->link_target);
	if (S_ISCHR(entry->mode))
		archive_entry_set_rdev(header, entry->device);
	if (archive_write_header(archive, header) < ARCHIVE_WARN ||
	    (data.size &&
	     archive_write_data(archive, data.data, data.size) != (la_ssize_t)data.size))
		return fail(error, "cannot put '%s' in the initramfs: %s", entry->path,
			    archive_error_string(archive));
	return true;
}

int initramfs_write(const struct initramfs *initramfs, GError **error)
{
	OWNED_FD fd = file_in_memory("initramfs", (struct bytes){ 0 }, error);
	OWNED(archive) archive = archive_write_new();

	if (fd < 0)
		return -1;
	archive_write_set_format_cpio_newc(archive);
	archive_write_open_fd(archive, fd);
	for (guint i = 0; i < initramfs->entries->len; i++)
		if (!write_entry(archive, initramfs->entries->pdata[i], i + 1, error))
			return -1;
	if (archive_write_close(archive) == ARCHIVE_OK)
		return fd_steal(&fd);
	return fail_fd(error, "cannot write the initramfs: %s", archive_error_string(archive));
}
