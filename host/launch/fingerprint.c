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

bool fingerprint_add_boot(GChecksum *sum, const char *image, const struct launch_options *options,
			  GError **error)
{
	__attribute__((cleanup(kernel_files_clear))) struct kernel_files files = { 0 };
	OWNED(kernel) kernel = NULL;
	OWNED(launch) launch = NULL;
	g_autoptr(GBytes) initramfs = NULL;
	g_autofree char *initramfs_path = NULL;
	g_auto(GStrv) backing = NULL;

	if (!check_all_seen(options, error) || !locate_kernel(&files, image, NULL, error))
		return false;
	kernel = kernel_load(&(struct kernel_sources){ files.image, files.vmlinux, .agent = true },
			     error);
	if (!kernel || !(launch = launch_prepare(options, kernel, &files, error)))
		return false;
	fingerprint_add_file(sum, files.image);
	fingerprint_add_file(sum, files.vmlinux);
	for (char **path = backing = launch_backing_files(options); *path; path++)
		fingerprint_add_file(sum, *path);
	for (char **disk = options->disks; disk && *disk; disk++)
		fingerprint_add_file(sum, *disk);
	/* The guest can ask for any module while it runs. */
	for (guint i = 0; i < launch->debug_places->len; i++) {
		g_autoptr(GPtrArray) paths =
			file_find(launch->debug_places->pdata[i], is_module_or_index);

		for (guint j = 0; j < paths->len; j++)
			fingerprint_add_file(sum, paths->pdata[j]);
	}
	/* It holds the copies, and the command with its interpreter, libraries and environment. */
	initramfs_path = g_strdup_printf("/proc/self/fd/%d", launch->machine.initrd_fd);
	initramfs = file_map(initramfs_path, error);
	if (initramfs)
		g_checksum_update(sum, bytes_of(initramfs).data, (gssize)bytes_of(initramfs).size);
	return initramfs;
}
