#include "host/launch/rootfs.h"

#include "base/encode.h"
#include "base/error.h"
#include "host/embedded.h"
#include "host/launch/program.h"
#include "symbols/image/package.h"

#define GUEST_PROGRAM GUEST_BIN "/tprof-agent"
#define GUEST_PATH "/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin"

/* Finding a program's libraries runs the loader, which would take minutes for a large tree. */
#define MAX_COPIED_PROGRAMS 256

#define MAX_PADDING_FILES 64
#define MAX_PADDING_SIZE 16384
#define MAX_START_DELAY_US 1000

void rootfs_add_job(struct launch *launch, enum job_key key, const char *value)
{
	encode_uint(launch->job, key, 1);
	encode_string(launch->job, value);
}

static void add_text(struct initramfs *initramfs, const char *path, const char *text)
{
	initramfs_add_data(initramfs, path, g_bytes_new(text, strlen(text)), 0644);
}

static void add_base(struct initramfs *initramfs)
{
	static const char *const names[] = { "/init",
					     GUEST_BIN "/tprof-mark",
					     GUEST_BIN "/modprobe",
					     "/bin/tprof-mark",
					     "/bin/modprobe",
					     "/sbin/modprobe",
					     ("/bin/" VERIFY_PROGRAM) };
	struct bytes program = embedded_guest_program();

	initramfs_add_data(initramfs, GUEST_PROGRAM, g_bytes_new_static(program.data, program.size),
			   0755);
	for (size_t i = 0; i < G_N_ELEMENTS(names); i++)
		initramfs_add_link(initramfs, names[i], GUEST_PROGRAM);
	/* For a kernel without devtmpfs. */
	initramfs_add_device(initramfs, "/dev/null", 1, 3);
	initramfs_add_device(initramfs, "/dev/zero", 1, 5);
	initramfs_add_device(initramfs, "/dev/urandom", 1, 9);
	initramfs_add_device(initramfs, "/dev/ttyS1", 4, 65);
	initramfs_add_device(initramfs, "/dev/console", 5, 1);
	initramfs_add_directory(initramfs, "/tmp", 01777);
	initramfs_add_directory(initramfs, "/var/tmp", 01777);
	initramfs_add_directory(initramfs, "/run", 0755);
	initramfs_add_directory(initramfs, "/run/lock", 01777);
	initramfs_add_link(initramfs, "/var/run", "../run");
	initramfs_add_link(initramfs, "/var/lock", "../run/lock");
	initramfs_add_link(initramfs, "/etc/mtab", "../proc/self/mounts");
	initramfs_add_directory(initramfs, "/root", 0700);
	initramfs_add_directory(initramfs, "/mnt", 0755);
	add_text(initramfs, "/etc/passwd", "root:x:0:0:root:/root:/bin/sh\n");
	add_text(initramfs, "/etc/group", "root:x:0:\n");
	add_text(initramfs, "/etc/hosts", "127.0.0.1 localhost\n::1 localhost\n");
}

/* The host's, so that relative paths and $ORIGIN still work, unless a mount would hide it. */
static char *working_directory(void)
{
	g_autofree char *here = realpath(".", NULL);
	g_autofree char *inside = g_strconcat(here ?: "/proc", "/", NULL);

	if (g_str_has_prefix(inside, "/proc/") || g_str_has_prefix(inside, "/sys/") ||
	    g_str_has_prefix(inside, "/dev/"))
		return g_strdup("/work");
	return g_steal_pointer(&here);
}

static bool add_copy(struct launch *launch, const char *host_path, const char *directory,
		     GPtrArray *programs, GError **error)
{
	g_autofree char *absolute = g_canonicalize_filename(host_path, NULL);
	g_autofree char *name = g_path_get_basename(absolute);
	bool is_here = strcmp(absolute, directory) == 0 || strcmp(host_path, ".") == 0;
	g_autofree char *path =
		is_here ? g_strdup(directory) : g_build_filename(directory, name, NULL);
	const char *earlier = initramfs_source(launch->initramfs, path);

	if (earlier && strcmp(earlier, absolute) != 0)
		return fail(error,
			    "--copy '%s' and '%s' would have one name in the guest\nCopy the "
			    "folders that hold them.",
			    earlier, host_path);
	rootfs_add_job(launch, JOB_KEEP, path);
	/* A workload's own archive would be unpacked in vain by every search for debug data. */
	if (!package_recognize(absolute))
		g_ptr_array_add(launch->debug_places, g_strdup(absolute));
	return initramfs_add_host(launch->initramfs, path, host_path, programs, error);
}

/* Sets nothing for a @value of NULL. */
static void add_variable(struct launch *launch, const char *name, const char *value)
{
	g_autofree char *setting = g_strconcat(name, "=", value, NULL);

	if (value)
		rootfs_add_job(launch, JOB_ENVIRONMENT, setting);
}

static void add_environment(struct launch *launch, const struct launch_options *options)
{
	const char *host_path = options->host_root ? g_getenv("PATH") : NULL;
	g_autofree char *path =
		g_strconcat(GUEST_BIN ":", host_path ?: "/bin", ":" GUEST_PATH, NULL);

	add_variable(launch, "PATH", path);
	add_variable(launch, "HOME", options->host_root ? g_get_home_dir() : "/root");
	/* Without a terminal it means little, and it differs between a desk and CI. */
	if (!options->repeatable || options->terminal)
		add_variable(launch, "TERM", g_getenv("TERM"));
	add_variable(launch, "LD_LIBRARY_PATH", g_getenv("LD_LIBRARY_PATH"));
}

static bool add_command(struct launch *launch, const struct launch_options *options, GError **error)
{
	g_autoptr(GPtrArray) programs = g_ptr_array_new_with_free_func(g_free);
	g_autofree char *directory = working_directory();

	rootfs_add_job(launch, JOB_DIRECTORY, directory);
	rootfs_add_job(launch, JOB_KEEP, GUEST_DIRECTORY);
	for (char **argument = options->command; *argument; argument++)
		rootfs_add_job(launch, JOB_ARGUMENT, *argument);
	add_environment(launch, options);
	if (options->terminal)
		rootfs_add_job(launch, JOB_TERMINAL, "");
	if (options->agent)
		rootfs_add_job(launch, JOB_AGENT, "");
	for (char **copy = options->copies; copy && *copy; copy++)
		if (!add_copy(launch, *copy, directory, programs, error))
			return false;
	if (options->host_root)
		return true;
	if (!program_add_busybox(launch->initramfs, error) ||
	    !program_add_command(launch->initramfs, options->command[0], directory, error))
		return false;
	/* One that cannot run matters only if the command tries it, and then the guest says so. */
	for (guint i = 0; i < MIN(programs->len, MAX_COPIED_PROGRAMS); i++)
		program_add_dependencies(launch->initramfs, programs->pdata[i], NULL);
	return true;
}

/* Files that nothing reads put all that the kernel allocates later at other addresses. */
static void add_layout(struct launch *launch, const struct launch_options *options)
{
	g_autoptr(GRand) random = g_rand_new_with_seed(options->layout);
	g_autofree char *delay = g_strdup_printf(
		"%d", options->layout ? g_rand_int_range(random, 0, MAX_START_DELAY_US) : 0);

	if (options->repeatable && options->quick_start)
		rootfs_add_job(launch, JOB_SETTLE, delay);
	for (int left = options->layout ? g_rand_int_range(random, 1, MAX_PADDING_FILES) : 0; left;
	     left--) {
		g_autofree char *path = g_strdup_printf(GUEST_DIRECTORY "/padding/%d", left);
		g_autofree char *text =
			g_strnfill((gsize)g_rand_int_range(random, 0, MAX_PADDING_SIZE), ' ');

		add_text(launch->initramfs, path, text);
	}
}

/* The value of the last "@key=" in the kernel's command line. */
static void add_parameter(struct launch *launch, enum job_key job_key, const char *key,
			  const char *fallback)
{
	g_auto(GStrv) words = g_strsplit(launch->machine.command_line, " ", -1);
	const char *value = fallback;

	for (char **word = words; *word; word++)
		if (g_str_has_prefix(*word, key))
			value = *word + strlen(key);
	rootfs_add_job(launch, job_key, value);
}

bool rootfs_build(struct launch *launch, const struct launch_options *options,
		  const GPtrArray *drivers, GError **error)
{
	add_base(launch->initramfs);
	add_layout(launch, options);
	for (guint i = 0; i < drivers->len; i++) {
		g_autofree char *path =
			g_strdup_printf(GUEST_DIRECTORY "/%s.ko", (char *)drivers->pdata[i]);
		GBytes *module = module_tree_read(launch->modules, drivers->pdata[i], error);

		if (!module)
			return false;
		initramfs_add_data(launch->initramfs, path, module, 0644);
		rootfs_add_job(launch, JOB_DRIVER, path);
	}
	if (launch->kind == LAUNCH_COMMAND && !add_command(launch, options, error))
		return false;
	if (launch->kind == LAUNCH_ROOT_DISK) {
		add_parameter(launch, JOB_ROOT_DISK, "root=", "");
		add_parameter(launch, JOB_ROOT_INIT, "init=", "/sbin/init");
	}
	encode_string(launch->job, "");
	initramfs_add_data(launch->initramfs, GUEST_JOB,
			   g_bytes_new(launch->job->data, launch->job->len), 0644);
	if (options->repeatable)
		initramfs_forget_times(launch->initramfs);
	launch->machine.initrd_fd = initramfs_write(launch->initramfs, error);
	return launch->machine.initrd_fd >= 0;
}
