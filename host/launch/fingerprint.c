#include "host/launch/fingerprint.h"

#include "base/error.h"
#include "base/file.h"

void fingerprint_add_file(GChecksum *sum, const char *path)
{
	g_autofree char *stamp = path ? file_stamp(path) : g_strdup("\n");

	g_checksum_update(sum, (const guchar *)stamp, -1);
}

/* A device's times do not follow its contents. */
static bool check_all_seen(const struct launch_options *options, GError **error)
{
	if (options->shares || options->host_root)
		return fail(error, "the files behind %s may have changed",
			    options->shares ? "--share" : "--host-root");
	if (options->network.mode)
		return fail(error, "what lies behind --net may have changed");
	for (char **disk = options->disks; disk && *disk; disk++)
		if (!g_file_test(*disk, G_FILE_TEST_IS_REGULAR))
			return fail(error, "--disk '%s' is not a regular file", *disk);
	return true;
}

static bool is_module_or_index(const char *name)
{
	return strstr(name, ".ko") || g_str_has_prefix(name, "modules.");
}

/* The guest can ask for any of them while it runs. */
static void add_modules(GChecksum *sum, const struct launch *launch)
{
	for (guint i = 0; i < launch->debug_places->len; i++) {
		g_autoptr(GPtrArray) paths =
			file_find(launch->debug_places->pdata[i], is_module_or_index);

		for (guint j = 0; j < paths->len; j++)
			fingerprint_add_file(sum, paths->pdata[j]);
	}
}

/* It holds the copies, and the command with its interpreter, libraries and environment. */
static bool add_initramfs(GChecksum *sum, const struct launch *launch, GError **error)
{
	g_autofree char *path = g_strdup_printf("/proc/self/fd/%d", launch->machine.initrd_fd);
	g_autoptr(GBytes) archive = file_map(path, error);

	if (archive)
		g_checksum_update(sum, bytes_of(archive).data, (gssize)bytes_of(archive).size);
	return archive;
}

static bool add_launch(GChecksum *sum, const struct kernel_files *files,
		       const struct launch_options *options, GError **error)
{
	OWNED(kernel) kernel = kernel_load(
		&(struct kernel_sources){ files->image, files->vmlinux, .agent = true }, error);
	OWNED(launch) launch = kernel ? launch_prepare(options, kernel, files, error) : NULL;
	g_auto(GStrv) backing = launch_backing_files(options);

	if (!launch)
		return false;
	fingerprint_add_file(sum, files->image);
	fingerprint_add_file(sum, files->vmlinux);
	for (char **path = backing; *path; path++)
		fingerprint_add_file(sum, *path);
	for (char **disk = options->disks; disk && *disk; disk++)
		fingerprint_add_file(sum, *disk);
	add_modules(sum, launch);
	return add_initramfs(sum, launch, error);
}

bool fingerprint_add_boot(GChecksum *sum, const char *kernel, const struct launch_options *options,
			  GError **error)
{
	struct kernel_files files = { 0 };
	bool added = check_all_seen(options, error) && locate_kernel(&files, kernel, NULL, error) &&
		     add_launch(sum, &files, options, error);

	kernel_files_clear(&files);
	return added;
}
