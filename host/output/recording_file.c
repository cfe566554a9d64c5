#include "host/output/recording_file.h"

#include <fcntl.h>
#include <stdio.h>

#include "base/error.h"
#include "base/file.h"
#include "host/output/file_rule.h"

enum {
	CURRENT,
	OLD,
	OLDER,
	FAILED,
	PATH_COUNT
};

struct recording_file {
	char *name;
	char *paths[PATH_COUNT];
	int fd;
	char handle[32];
	int locks[OLDER];  /* of the files that were at those paths */
	bool moved[OLDER]; /* each to the next path */
	bool unsettled;
};

struct recording_file *recording_file_new(const char *path)
{
	static const char *const suffixes[] = { "", FILES_OLD, FILES_OLDER, FILES_FAILED };
	struct recording_file *file = g_new0(struct recording_file, 1);
	g_autofree char *real =
		path && g_file_test(path, G_FILE_TEST_IS_SYMLINK) ? file_resolve(path) : NULL;

	file->name = g_strdup(path ?: "a temporary file in TMPDIR");
	for (unsigned i = 0; path && i < PATH_COUNT; i++)
		file->paths[i] = g_strconcat(real ?: path, suffixes[i], NULL);
	file->fd = file->locks[CURRENT] = file->locks[OLD] = -1;
	return file;
}

static bool cannot_write(const struct recording_file *file, GError **error)
{
	return fail(error, "cannot write the recording to '%s': %s\nName another file.", file->name,
		    g_strerror(errno));
}

static bool fail_overtaken(const struct recording_file *file, GError **error)
{
	return fail(error, "another run has just begun to write '%s'\nName another file.",
		    file->name);
}

static bool lock_earlier(struct recording_file *file, unsigned index, GError **error)
{
	const char *path = file->paths[index];
	int fd = file->locks[index] = open(path, O_RDONLY | O_CLOEXEC | O_NONBLOCK);
	g_autofree char *locked = g_strdup_printf("/proc/self/fd/%d", fd);

	return fd < 0 || (file_lock(fd, path, error) &&
			  (file_is_same(path, locked) || fail_overtaken(file, error)));
}

/* Not every file system can refuse to replace a file. */
static bool rename_to_free_name(const char *from, const char *to)
{
	return renameat2(AT_FDCWD, from, AT_FDCWD, to, RENAME_NOREPLACE) == 0 ||
	       (errno != EEXIST && rename(from, to) == 0);
}

static void move_back(struct recording_file *file)
{
	for (unsigned i = CURRENT; i < OLDER; i++)
		if (file->moved[i])
			rename_to_free_name(file->paths[i + 1], file->paths[i]);
}

static bool make_way(struct recording_file *file, GError **error)
{
	if (!g_file_test(file->paths[CURRENT], G_FILE_TEST_EXISTS))
		return true;
	if (!lock_earlier(file, CURRENT, error) || !lock_earlier(file, OLD, error))
		return false;
	if (g_file_test(file->paths[OLD], G_FILE_TEST_IS_DIR)) {
		errno = EISDIR;
		return cannot_write(file, error);
	}
	file->moved[OLD] = rename(file->paths[OLD], file->paths[OLDER]) == 0;
	if (file->moved[OLD] || errno == ENOENT)
		file->moved[CURRENT] = rename(file->paths[CURRENT], file->paths[OLD]) == 0;
	return file->moved[CURRENT] || cannot_write(file, error);
}

/* It is locked before it has its name, so that no other run finds it unguarded. */
static bool create(struct recording_file *file, GError **error)
{
	g_autofree char *temporary = g_strconcat(file->paths[CURRENT], ".XXXXXX", NULL);

	/* Only the user may read it, since it holds guest memory. */
	file->fd = g_mkstemp_full(temporary, O_WRONLY | O_CLOEXEC, 0600);
	if (file->fd < 0)
		return cannot_write(file, error);
	file->unsettled =
		file_lock(file->fd, file->name, error) && make_way(file, error) &&
		(rename_to_free_name(temporary, file->paths[CURRENT]) ||
		 (errno == EEXIST ? fail_overtaken(file, error) : cannot_write(file, error)));
	if (!file->unsettled) {
		unlink(temporary);
		move_back(file);
	}
	return file->unsettled;
}

static bool adopt(struct recording_file *file, int descriptor, GError **error)
{
	file->fd = fcntl(descriptor, F_DUPFD_CLOEXEC, 0);
	return file->fd >= 0 ? file_lock(file->fd, file->name, error) : cannot_write(file, error);
}

int recording_file_start(struct recording_file *file, GError **error)
{
	int descriptor = file_descriptor(file->name);

	if (file->fd >= 0) {
		fd_close(&file->fd);
		fd_close(&file->locks[CURRENT]);
		fd_close(&file->locks[OLD]);
		g_free(file->name);
		file->name = g_strdup(file->paths[CURRENT]);
	}
	if (!file->paths[CURRENT])
		file->fd = file_on_disk(error);
	else if (descriptor >= 0 ? !adopt(file, descriptor, error) : !create(file, error))
		return -1;
	g_snprintf(file->handle, sizeof(file->handle), "/proc/self/fd/%d", file->fd);
	return file->fd;
}

/* Someone may have moved it, and put another file there. */
static bool is_in_place(const struct recording_file *file)
{
	return file_is_same(file->paths[CURRENT], file->handle);
}

void recording_file_settle(struct recording_file *file, bool useful)
{
	file->unsettled = false;
	if (useful && file->moved[OLD])
		unlink(file->paths[OLDER]);
	if (useful || !file->moved[CURRENT] || !is_in_place(file) ||
	    rename(file->paths[CURRENT], file->paths[FAILED]) < 0)
		return;
	move_back(file);
	g_free(file->name);
	file->name = g_strdup(file->paths[FAILED]);
}

bool recording_file_retire(struct recording_file *file, GError **error)
{
	g_autoptr(GDateTime) now = g_date_time_new_now_utc();
	g_autofree char *time = g_date_time_format(now, "%Y%m%d%H%M%S");
	g_autofree char *name = g_strdup_printf("%s.%s%02d", file->paths[CURRENT], time,
						g_date_time_get_microsecond(now) / 10000);

	recording_file_settle(file, true);
	file->moved[CURRENT] = file->moved[OLD] = false;
	if (!is_in_place(file))
		return true;
	if (!rename_to_free_name(file->paths[CURRENT], name))
		return fail(error, "cannot rename the recording to '%s': %s", name,
			    g_strerror(errno));
	g_free(file->name);
	file->name = g_steal_pointer(&name);
	return true;
}

void recording_file_free(struct recording_file *file)
{
	if (file->unsettled && is_in_place(file)) {
		unlink(file->paths[CURRENT]);
		move_back(file);
	}
	fd_close(&file->fd);
	fd_close(&file->locks[CURRENT]);
	fd_close(&file->locks[OLD]);
	for (unsigned i = 0; i < PATH_COUNT; i++)
		g_free(file->paths[i]);
	g_free(file->name);
	g_free(file);
}

const char *recording_file_name(const struct recording_file *file)
{
	return file->name;
}

const char *recording_file_handle(const struct recording_file *file)
{
	return file->handle;
}
