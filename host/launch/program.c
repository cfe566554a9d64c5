#include "host/launch/program.h"

#include <sys/stat.h>

#include "base/advice.h"
#include "base/child.h"
#include "base/elf_file.h"
#include "base/error.h"
#include "base/file.h"

#define BUSYBOX "/bin/busybox"
#define SYSTEM_LOADER "/lib64/ld-linux-x86-64.so.2"
#define SYSTEM_LOADER_32 "/lib/ld-linux.so.2"
#define LOADER_CACHE "/etc/ld.so.cache"
#define LINKS "/usr/local/bin" /* on the guest's PATH, wherever the host has a program */
#define MAX_SHEBANG 256

static char *loader_of(const struct elf_file *elf)
{
	for (guint i = 0; i < elf->segments->len; i++) {
		const GElf_Phdr *segment = elf_file_segment(elf, i);
		struct cursor path = { .bytes = bytes_slice(elf->bytes, segment->p_offset,
							    segment->p_filesz) };

		if (segment->p_type == PT_INTERP && path.bytes.size && path.bytes.data[0] == '/')
			return g_strdup(cursor_string(&path));
	}
	return NULL;
}

static bool add_at_host_path(struct initramfs *initramfs, const char *path, GError **error)
{
	g_autofree char *guest_path = g_canonicalize_filename(path, NULL);

	return initramfs_add_host(initramfs, guest_path, path, NULL, error);
}

/* The host's own loader lists them, so none of the program's code runs here. */
static bool add_libraries(struct initramfs *initramfs, const char *path, bool is_32bit,
			  GError **error)
{
	g_autoptr(GError) failure = NULL;
	g_autofree char *output =
		child_output(is_32bit ? SYSTEM_LOADER_32 : SYSTEM_LOADER, "--list", path, &failure);

	if (!output)
		return fail_as(error, TPROF_ERROR_NOT_RUNNABLE,
			       "cannot find the libraries of '%s': %s\nMake it run on the host "
			       "first, or link it statically.",
			       path, failure->message);
	for (char *rest = output, *line; (line = strsep(&rest, "\n"));) {
		char *library = strstr(line, " => "), *end = g_strrstr(line, " (0x");

		if (!library || !end || end < library + 4)
			continue;
		*end = '\0';
		if (!add_at_host_path(initramfs, library + 4, error))
			return false;
	}
	return !g_file_test(LOADER_CACHE, G_FILE_TEST_IS_REGULAR) ||
	       add_at_host_path(initramfs, LOADER_CACHE, error);
}

static bool is_applet(const struct initramfs *initramfs, const char *name)
{
	g_autofree char *link = g_build_filename("/bin", name, NULL);

	return *name && initramfs_has(initramfs, link) && !initramfs_source(initramfs, link);
}

static bool add_interpreter(struct initramfs *initramfs, struct bytes script, GError **error)
{
	g_autofree char *line =
		g_strndup((const char *)script.data + 2, MIN(script.size - 2, MAX_SHEBANG));
	char *rest, *interpreter, *argument;
	g_autofree char *name = NULL;
	g_autofree char *link = NULL;

	line[strcspn(line, "\n")] = '\0';
	if (g_str_has_suffix(line, "\r"))
		return fail_as(error, TPROF_ERROR_NOT_RUNNABLE,
			       "the script has CRLF line ends, which Linux takes as part of its "
			       "interpreter's name\n"
			       "Save it with LF line ends.");
	interpreter = strtok_r(line, " \t", &rest);
	if (!interpreter || interpreter[0] != '/')
		return true;
	name = g_path_get_basename(interpreter);
	if (is_applet(initramfs, name))
		initramfs_add_link(initramfs, interpreter, BUSYBOX);
	else if (!initramfs_has(initramfs, interpreter) &&
		 !program_add_command(initramfs, interpreter, "/", error))
		return false;
	argument = strtok_r(NULL, " \t", &rest);
	if (strcmp(name, "env") != 0 || !argument || argument[0] == '-')
		return true;
	link = g_build_filename(LINKS, argument, NULL);
	return strchr(argument, '/') || initramfs_has(initramfs, link) ||
	       program_add_command(initramfs, argument, "/", error);
}

bool program_add_dependencies(struct initramfs *initramfs, const char *path, GError **error)
{
	g_autoptr(GBytes) contents = file_map(path, error);
	OWNED(elf_file) elf = contents ? elf_file_open_program(contents) : NULL;
	g_autofree char *loader = elf ? loader_of(elf) : NULL;

	if (!contents)
		return false;
	if (bytes_match(bytes_of(contents), 0, "#!", 2))
		return add_interpreter(initramfs, bytes_of(contents), error);
	if (!loader)
		return true;
	/* Another loader, such as musl's, is the C library too. */
	return add_at_host_path(initramfs, loader, error) &&
	       (!strstr(loader, "ld-linux") ||
		add_libraries(initramfs, path, elf_file_is_32bit(elf), error));
}

char *program_find_busybox(GError **error)
{
	return g_find_program_in_path("busybox") ?:
						   fail_null(error,
							     "cannot find busybox, which the built-in initramfs is made of\n"
											 "%s",
							     advice_install(PACKAGE_BUSYBOX));
}

/*
 * A BusyBox shell may prefer its own applets to anything on the PATH, and its modprobe wants a
 * module tree in the guest. So the guest's copy has that name changed, in its sorted list of them.
 */
static bool hide_modprobe(struct initramfs *initramfs, const char *path, GError **error)
{
	static const char name[] = "\0modprobe\0mo";
	g_autoptr(GBytes) file = file_map(path, error);
	struct bytes original = bytes_of(file);
	const uint8_t *found =
		file ? memmem(original.data, original.size, name, sizeof(name) - 1) : NULL;
	uint8_t *copy;

	if (!found)
		return file;
	copy = g_memdup2(original.data, original.size);
	copy[(size_t)(found - original.data) + strlen("modprobe")] = '_';
	initramfs_replace(initramfs, BUSYBOX, g_bytes_new_take(copy, original.size));
	return true;
}

bool program_add_busybox(struct initramfs *initramfs, GError **error)
{
	g_autofree char *path = program_find_busybox(error);
	g_autofree char *applets = path ? child_output(path, "--list", NULL, NULL) : NULL;

	if (!path || !initramfs_add_host(initramfs, BUSYBOX, path, NULL, error))
		return false;
	if (!applets)
		return fail(error, "'%s --list' failed\n%s", path, advice_install(PACKAGE_BUSYBOX));
	for (char *rest = applets, *applet; (applet = strsep(&rest, "\n"));) {
		g_autofree char *link = g_build_filename("/bin", applet, NULL);

		if (*applet)
			initramfs_add_link(initramfs, link, BUSYBOX);
	}
	return hide_modprobe(initramfs, path, error) &&
	       program_add_dependencies(initramfs, path, error);
}

static bool check_runnable(const char *name, const char *host_path, GError **error)
{
	struct stat status;

	if (!host_path || stat(host_path, &status) < 0)
		return fail_as(error, TPROF_ERROR_NOT_FOUND,
			       "%s: command not found\nIt is neither a BusyBox applet nor a "
			       "program on this host.",
			       name);
	if (S_ISREG(status.st_mode) && (status.st_mode & 0111))
		return true;
	return fail_as(error, TPROF_ERROR_NOT_RUNNABLE, "%s: %s", name,
		       S_ISREG(status.st_mode) ? "it is not executable\nRun 'chmod +x' on it." :
						 "it is not a file");
}

bool program_add_command(struct initramfs *initramfs, const char *name, const char *directory,
			 GError **error)
{
	bool has_path = strchr(name, '/');
	g_autofree char *guest_path = has_path ? g_canonicalize_filename(name, directory) : NULL;
	const char *copied = has_path ? initramfs_source(initramfs, guest_path) : NULL;
	g_autofree char *host_path = NULL;

	if (has_path ? initramfs_has(initramfs, guest_path) && !copied : is_applet(initramfs, name))
		return true;
	host_path = copied   ? g_strdup(copied) :
		    has_path ? g_strdup(name) :
			       g_find_program_in_path(name);
	if (!check_runnable(name, host_path, error))
		return false;
	if (!has_path) {
		g_autofree char *link = g_build_filename(LINKS, name, NULL);

		guest_path = g_canonicalize_filename(host_path, NULL);
		if (strcmp(link, guest_path) != 0)
			initramfs_add_link(initramfs, link, guest_path);
	}
	return initramfs_add_host(initramfs, guest_path, host_path, NULL, error) &&
	       program_add_dependencies(initramfs, host_path, error);
}
