#include "host/output/file_rule.h"

#include <fcntl.h>
#include <sys/file.h>
#include <sys/stat.h>

#include "base/error.h"
#include "base/file.h"
#include "host/output/magic.h"

#define MAX_LINKS 40 /* as in Linux */
#define OWN_DESCRIPTORS "/proc/self/fd"
#define LOCK_WAIT_MS 60000
#define LOCK_RETRY_MS 10

struct file {
	enum file_use use;
	char *role;
	char *path;
	char *real;	    /* NULL if the path leads nowhere */
	struct stat status; /* zeroes if there is no file */
	int descriptor;
	bool appended; /* what it holds stays */
};

struct file_rule {
	GPtrArray *list;
};

/* Stops at one of our descriptors, as what lies behind that link is not ours to open again. */
char *file_resolve(const char *path)
{
	g_autofree char *descriptors = realpath(OWN_DESCRIPTORS, NULL);
	g_autofree char *next = g_strdup(path);

	for (unsigned links = 0; links < MAX_LINKS; links++) {
		g_autofree char *parent = g_path_get_dirname(next);
		g_autofree char *name = g_path_get_basename(next);
		g_autofree char *folder = realpath(parent, NULL);
		g_autofree char *real = NULL, *link = NULL;

		if (!folder || g_str_has_suffix(next, "/"))
			return folder ? realpath(next, NULL) : NULL;
		real = g_canonicalize_filename(name, folder);
		if (g_strcmp0(folder, descriptors) == 0 || !(link = g_file_read_link(real, NULL)))
			return g_steal_pointer(&real);
		g_free(next);
		next = g_build_filename(g_path_is_absolute(link) ? "/" : folder, link, NULL);
	}
	errno = ELOOP;
	return NULL;
}

int file_descriptor(const char *path)
{
	g_autofree char *descriptors = realpath(OWN_DESCRIPTORS, NULL);
	g_autofree char *real = file_resolve(path);
	g_autofree char *folder = real ? g_path_get_dirname(real) : NULL;
	guint64 number;

	if (strcmp(path, "-") == 0)
		return STDOUT_FILENO;
	if (folder && g_strcmp0(folder, descriptors) == 0 &&
	    g_ascii_string_to_unsigned(strrchr(real, '/') + 1, 10, 0, INT_MAX, &number, NULL))
		return (int)number;
	return -1;
}

static bool is_same_inode(const struct stat *a, const struct stat *b)
{
	if (S_ISBLK(a->st_mode) && S_ISBLK(b->st_mode))
		return a->st_rdev == b->st_rdev;
	return a->st_dev == b->st_dev && a->st_ino == b->st_ino;
}

bool file_is_same(const char *a, const char *b)
{
	struct stat first, second;

	return stat(a, &first) == 0 && stat(b, &second) == 0 && is_same_inode(&first, &second);
}

static bool starts_with(const char *path, const char *magic)
{
	OWNED_FD fd = file_open_regular(path);
	char start[FORMAT_MAGIC_SIZE + 1] = "";

	return fd >= 0 && read(fd, start, sizeof(start) - 1) > 0 && g_str_has_prefix(start, magic);
}

bool file_is_recording(const char *path)
{
	return starts_with(path, FORMAT_MAGIC);
}

bool file_is_appended(const char *path)
{
	return file_is_same(path, g_getenv("GITHUB_STEP_SUMMARY") ?: "");
}

/* A file system without locks is no reason to refuse a run. */
static bool take_lock(int fd, int kind, const char *path, GError **error)
{
	return flock(fd, kind | LOCK_NB) == 0 || errno != EWOULDBLOCK ||
	       fail(error, "another run is writing '%s'\nWait for it to end, or name another file.",
		    path);
}

bool file_lock(int fd, const char *path, GError **error)
{
	return take_lock(fd, LOCK_EX, path, error);
}

bool file_wait_until_unlocked(const char *path, GError **error)
{
	OWNED_FD fd = file_open_regular(path);

	for (int waited = 0; waited < LOCK_WAIT_MS; waited += LOCK_RETRY_MS) {
		if (fd < 0 || take_lock(fd, LOCK_SH, path, NULL))
			return true;
		g_usleep(LOCK_RETRY_MS * G_TIME_SPAN_MILLISECOND);
	}
	return fail(error, "an earlier run is still writing '%s'\nTry again once it has ended.",
		    path);
}

static void file_free(struct file *file)
{
	g_free(file->role);
	g_free(file->path);
	g_free(file->real);
	g_free(file);
}

static struct file *file_new(enum file_use use, const char *role, const char *path)
{
	struct file *file = g_new0(struct file, 1);
	bool is_output = use >= FILE_WRITTEN;

	file->use = use;
	file->role = g_strdup(role);
	file->path = g_strdup(is_output && strcmp(path, "-") == 0 ? "/dev/stdout" : path);
	file->real = file_resolve(file->path);
	file->descriptor = is_output ? file_descriptor(path) : -1;
	file->appended = use == FILE_WRITTEN && (file->descriptor >= 0 || file_is_appended(path));
	if (file->descriptor >= 0)
		fstat(file->descriptor, &file->status);
	else
		stat(path, &file->status);
	return file;
}

struct file_rule *file_rule_new(void)
{
	struct file_rule *files = g_new(struct file_rule, 1);

	files->list = g_ptr_array_new_with_free_func((GDestroyNotify)file_free);
	return files;
}

void file_rule_free(struct file_rule *files)
{
	g_ptr_array_unref(files->list);
	g_free(files);
}

void file_rule_add_input(struct file_rule *files, enum file_use use, const char *role,
			 const char *path)
{
	if (path)
		g_ptr_array_add(files->list, file_new(use, role, path));
}

void file_rule_add_inputs(struct file_rule *files, enum file_use use, const char *role,
			  char *const *paths)
{
	for (; paths && *paths; paths++)
		file_rule_add_input(files, use, role, *paths);
}

/* Why it cannot be written, or NULL. */
static const char *find_unsupported_reason(const struct file *file)
{
	g_autofree char *real = file_resolve(file->path);
	g_autofree char *folder = real ? g_path_get_dirname(real) : NULL;
	mode_t mode = file->status.st_mode;
	int fd = file->descriptor;

	if (!*file->path)
		return "the name is empty";
	/* All that we open ourselves is closed on exec, and so cannot have come from the user. */
	if (fd >= 0 && (fcntl(fd, F_GETFD) != 0 || (fcntl(fd, F_GETFL) & O_ACCMODE) == O_RDONLY))
		return "that descriptor is not open for writing";
	if (file->use == FILE_RECORDED && mode && !S_ISREG(mode))
		return "it is not a regular file";
	if (file->use == FILE_RECORDED && fd >= 0 && file->status.st_size)
		return "it is not empty";
	if (fd >= 0 || file->use == FILE_CHANGED)
		return NULL;
	if (!real)
		return errno == ENOENT ? "its folder does not exist" : g_strerror(errno);
	if (S_ISDIR(mode))
		return "it is a folder";
	if (mode && file->use == FILE_WRITTEN)
		return access(real, W_OK) == 0 ? NULL : g_strerror(errno);
	if (!g_file_test(folder, G_FILE_TEST_IS_DIR))
		return g_strerror(ENOTDIR);
	return access(folder, W_OK | X_OK) == 0 ? NULL : g_strerror(errno);
}

bool file_is_below(const char *path, const char *folder)
{
	g_autofree char *prefix = g_build_path("/", folder, "/", NULL);
	g_autofree char *inside = g_strconcat(path, "/", NULL);

	return g_str_has_prefix(inside, prefix);
}

/*
 * Whether @output would overwrite an input in @folder. A build tree or the working directory also
 * holds the outputs of earlier runs, so there only a program counts as an input.
 */
static bool is_taken_from(const struct file *folder, const struct file *output)
{
	g_autofree char *here = realpath(".", NULL);

	if (!S_ISREG(output->status.st_mode) ||
	    !file_is_below(output->real ?: "", folder->real ?: "?"))
		return false;
	if (folder->use == FILE_COPIED && !file_is_below(here ?: "", folder->real ?: "?"))
		return !file_is_recording(output->path);
	return starts_with(output->path, "\177ELF") || starts_with(output->path, "#!");
}

static bool clash(const struct file *other, const struct file *output)
{
	mode_t mode = output->status.st_mode;

	if (S_ISDIR(other->status.st_mode))
		return is_taken_from(other, output);
	if (!mode || !other->status.st_mode)
		return output->real && g_strcmp0(output->real, other->real) == 0;
	/* A pipe or a terminal keeps nothing that could be lost. */
	return (S_ISREG(mode) || S_ISBLK(mode)) && !(output->appended && other->appended) &&
	       is_same_inode(&output->status, &other->status);
}

static bool check_file(const struct file_rule *files, const struct file *output, GError **error)
{
	OWNED_FD fd = output->appended ? -1 : file_open_regular(output->path);

	for (guint i = 0; i < files->list->len; i++) {
		const struct file *other = files->list->pdata[i];

		if (!clash(other, output))
			continue;
		if (other->use >= FILE_WRITTEN)
			return fail(error, "%s and %s name the same file, '%s'\nGive each its own.",
				    other->role, output->role, output->path);
		return fail(error,
			    "'%s' is both an input and an output: %s would overwrite %s%s\n"
			    "Name another output.",
			    output->path, output->role,
			    S_ISDIR(other->status.st_mode) ? "a file of " : "", other->role);
	}
	if (output->use != FILE_RECORDED && file_is_recording(output->path))
		return fail(error, "%s would overwrite a recording, '%s'\nName another file.",
			    output->role, output->path);
	return fd < 0 || take_lock(fd, LOCK_SH, output->path, error);
}

/* Puts the output in @written, and for a recording the files beside it that a run may replace. */
static bool check_output(const struct file_rule *files, enum file_use use, const char *role,
			 const char *path, GPtrArray *written, GError **error)
{
	static const char *const suffixes[] = { FILES_OLD, FILES_OLDER, FILES_FAILED };
	struct file *output = file_new(use, role, path);
	const char *unsupported = find_unsupported_reason(output);

	g_ptr_array_add(written, output);
	if (unsupported)
		return fail(error, "cannot write %s'%s': %s\nName another file for %s.",
			    use == FILE_RECORDED ? "the recording to " : "", path, unsupported,
			    role);
	for (size_t i = 0;
	     use == FILE_RECORDED && output->descriptor < 0 && i < G_N_ELEMENTS(suffixes); i++) {
		g_autofree char *beside = g_strconcat(output->real, suffixes[i], NULL);
		g_autofree char *whose = g_strdup_printf("the %s file of %s", suffixes[i], role);

		g_ptr_array_add(written, file_new(use, whose, beside));
	}
	for (guint i = 0; i < written->len; i++)
		if (!check_file(files, written->pdata[i], error))
			return false;
	return true;
}

bool file_rule_check_output(const struct file_rule *files, enum file_use use, const char *role,
			    const char *path, GError **error)
{
	g_autoptr(GPtrArray) written = g_ptr_array_new_with_free_func((GDestroyNotify)file_free);

	return check_output(files, use, role, path, written, error);
}

bool file_rule_add_output(struct file_rule *files, enum file_use use, const char *role,
			  const char *path, GError **error)
{
	g_autoptr(GPtrArray) written = g_ptr_array_new_with_free_func((GDestroyNotify)file_free);

	if (path && !check_output(files, use, role, path, written, error))
		return false;
	g_ptr_array_extend_and_steal(files->list, g_steal_pointer(&written));
	return true;
}
