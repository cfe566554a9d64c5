#include "host/output/destination.h"

#include <fcntl.h>
#include <stdio.h>
#include <sys/stat.h>

#include "base/error.h"
#include "host/output/file_rule.h"

struct destination {
	const char *path; /* NULL for standard output */
	int fd;
	char *target;	 /* the file to replace; NULL for one that is written as it is */
	char *temporary; /* the new file's name meanwhile, once it has one */
};

struct destination *destination_new(const char *path)
{
	struct destination *destination = g_new0(struct destination, 1);

	destination->path = g_strcmp0(path, "-") == 0 ? NULL : path;
	destination->fd = -1;
	return destination;
}

void destination_free(struct destination *destination)
{
	fd_close(&destination->fd);
	if (destination->temporary)
		unlink(destination->temporary);
	g_free(destination->temporary);
	g_free(destination->target);
	g_free(destination);
}

static char *temporary_name(const struct destination *destination)
{
	g_autofree char *folder = g_path_get_dirname(destination->target);
	g_autofree char *unique = g_uuid_string_random();

	return g_strconcat(folder, "/.tprof-vm-", unique, NULL);
}

static bool is_written_as_is(const char *path)
{
	return file_descriptor(path) >= 0 || file_is_appended(path) ||
	       (g_file_test(path, G_FILE_TEST_EXISTS) &&
		!g_file_test(path, G_FILE_TEST_IS_REGULAR));
}

static int open_as_is(const char *path)
{
	int descriptor = file_descriptor(path);

	if (descriptor >= 0)
		return fcntl(descriptor, F_DUPFD_CLOEXEC, STDERR_FILENO + 1);
	return open(path, O_WRONLY | O_CLOEXEC | (file_is_appended(path) ? O_APPEND : 0));
}

static int open_beside(struct destination *destination, mode_t mode)
{
	g_autofree char *folder = g_path_get_dirname(destination->target);
	int fd = -1;

	/* A file without a name is gone even if we are killed. Not every file system has them. */
	if (g_file_test("/proc/self/fd", G_FILE_TEST_IS_DIR))
		fd = open(folder, O_TMPFILE | O_WRONLY | O_CLOEXEC, mode);
	if (fd >= 0)
		return fd;
	destination->temporary = temporary_name(destination);
	return open(destination->temporary, O_CREAT | O_EXCL | O_WRONLY | O_CLOEXEC, mode);
}

/*
 * Only root can keep another user as the owner. If the group cannot be kept either, the new group
 * does not get the old one's permissions.
 */
static void copy_rights(int fd, const struct stat *old)
{
	bool same_group = fchown(fd, old->st_uid, old->st_gid) == 0 ||
			  fchown(fd, (uid_t)-1, old->st_gid) == 0;

	fchmod(fd, old->st_mode & (same_group ? ACCESSPERMS : S_IRWXU | S_IRWXO));
}

static int open_file(struct destination *destination)
{
	struct stat old;
	bool replaces;
	int fd;

	if (is_written_as_is(destination->path))
		return open_as_is(destination->path);
	destination->target = file_resolve(destination->path);
	if (!destination->target)
		return -1;
	replaces = stat(destination->target, &old) == 0;
	fd = open_beside(destination, replaces ? 0600 : 0666);
	if (fd >= 0 && replaces)
		copy_rights(fd, &old);
	return fd;
}

static bool cannot_write(const char *path, GError **error)
{
	return fail(error, "cannot write '%s': %s", path, g_strerror(errno));
}

int destination_open_live(const char *path, GError **error)
{
	bool as_is = is_written_as_is(path);
	OWNED_FD fd = as_is ? open_as_is(path) : open(path, O_WRONLY | O_CREAT | O_CLOEXEC, 0666);

	if (fd < 0 ? cannot_write(path, error) : as_is || file_lock(fd, path, error))
		return fd_steal(&fd);
	return -1;
}

bool destination_restart(int fd, const char *path, GError **error)
{
	return is_written_as_is(path) || ftruncate(fd, 0) == 0 || cannot_write(path, error);
}

bool destination_write(struct destination *destination, const GString *text, GError **error)
{
	/* A reader that has seen enough, such as head, is no error. */
	if (!destination->path)
		return fd_write_all(STDOUT_FILENO, text->str, text->len) || errno == EPIPE ||
		       fail(error, "cannot write the output: %s", g_strerror(errno));
	if (destination->fd < 0)
		destination->fd = open_file(destination);
	return (destination->fd >= 0 && fd_write_all(destination->fd, text->str, text->len)) ||
	       errno == EPIPE || cannot_write(destination->path, error);
}

static bool put_in_place(struct destination *destination)
{
	g_autofree char *self = g_strdup_printf("/proc/self/fd/%d", destination->fd);

	/* A crash must not cost the old file as well as the new one. */
	if (g_file_test(destination->target, G_FILE_TEST_EXISTS) && fsync(destination->fd) != 0)
		return false;
	if (!destination->temporary) {
		destination->temporary = temporary_name(destination);
		if (linkat(AT_FDCWD, self, AT_FDCWD, destination->temporary, AT_SYMLINK_FOLLOW) < 0)
			return false;
	}
	if (close(fd_steal(&destination->fd)) != 0 ||
	    rename(destination->temporary, destination->target) != 0)
		return false;
	g_free(g_steal_pointer(&destination->temporary));
	return true;
}

bool destination_finish(struct destination *destination, const GString *text, GError **error)
{
	return destination_write(destination, text, error) &&
	       (!destination->target || put_in_place(destination) ||
		cannot_write(destination->path, error));
}
