#include "host/cli/destination.h"

#include <errno.h>
#include <fcntl.h>
#include <stdio.h>
#include <stdlib.h>

#include "symbols/file.h"
#include "x86/error.h"

struct destination {
	const char *path; /* NULL for standard output */
	int fd;
	char *target;	 /* the file to replace; NULL for a device or a pipe */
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
	if (!destination)
		return;
	if (destination->fd >= 0)
		close(destination->fd);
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

static int open_file(struct destination *destination)
{
	const char *path = destination->path;
	g_autofree char *folder = NULL;
	int fd = -1;

	if (g_file_test(path, G_FILE_TEST_EXISTS) && !g_file_test(path, G_FILE_TEST_IS_REGULAR))
		return open(path, O_WRONLY | O_CLOEXEC);
	destination->target = realpath(path, NULL) ?: g_strdup(path);
	folder = g_path_get_dirname(destination->target);
	/* A file without a name is gone even if we are killed. Not every file system has them. */
	if (g_file_test("/proc/self/fd", G_FILE_TEST_IS_DIR))
		fd = open(folder, O_TMPFILE | O_WRONLY | O_CLOEXEC, 0666);
	if (fd >= 0)
		return fd;
	destination->temporary = temporary_name(destination);
	return open(destination->temporary, O_CREAT | O_EXCL | O_WRONLY | O_CLOEXEC, 0666);
}

static bool cannot_write(const struct destination *destination, GError **error)
{
	return fail(error, "cannot write '%s': %s", destination->path, g_strerror(errno));
}

bool destination_write(struct destination *destination, const GString *text, GError **error)
{
	/* A reader that has seen enough, such as head, is no error. */
	if (!destination->path)
		return file_write_all(STDOUT_FILENO, text->str, text->len) || errno == EPIPE ||
		       fail(error, "cannot write the output: %s", g_strerror(errno));
	if (destination->fd < 0)
		destination->fd = open_file(destination);
	return (destination->fd >= 0 && file_write_all(destination->fd, text->str, text->len)) ||
	       cannot_write(destination, error);
}

static bool put_in_place(struct destination *destination)
{
	g_autofree char *self = g_strdup_printf("/proc/self/fd/%d", destination->fd);
	int fd = destination->fd;

	/* A crash must not cost the old file as well as the new one. */
	if (g_file_test(destination->target, G_FILE_TEST_EXISTS) && fsync(fd) != 0)
		return false;
	if (!destination->temporary) {
		destination->temporary = temporary_name(destination);
		if (linkat(AT_FDCWD, self, AT_FDCWD, destination->temporary, AT_SYMLINK_FOLLOW) !=
		    0)
			return false;
	}
	destination->fd = -1;
	if (close(fd) != 0 || rename(destination->temporary, destination->target) != 0)
		return false;
	g_free(g_steal_pointer(&destination->temporary));
	return true;
}

bool destination_finish(struct destination *destination, const GString *text, GError **error)
{
	return destination_write(destination, text, error) &&
	       (!destination->target || put_in_place(destination) ||
		cannot_write(destination, error));
}
