#include "host/launch/launch.h"

#include <fcntl.h>
#include <sys/socket.h>
#include <sys/stat.h>

#include "base/clock.h"
#include "base/error.h"
#include "base/file.h"
#include "host/launch/drivers.h"
#include "host/launch/rootfs.h"
#include "host/launch/virtiofsd.h"
#include "host/output/file_rule.h"
#include "symbols/debug/program_file.h"

#define DEFAULT_MEMORY (512 * MIB)
#define DEFAULT_CPU_MODEL "EPYC-Milan" /* which is also what the model follows */
#define MAX_DISKS_AND_SHARES 12

/*
 * panic=-1 turns a panic into a reset, which ends the run. The next two keep the guest from
 * distrusting its clocks when samples delay it. The last is the kernel's own default, which a
 * configuration may have lowered to less than the two ports that we need.
 */
#define BASE_COMMAND_LINE                                                              \
	"console=ttyS0 earlyprintk=serial,ttyS0 panic=-1 tsc=reliable no_timer_check " \
	"8250.nr_uarts=4"

/* Any change to the guest changes its random numbers, and would move its code and data. */
#define REPEATABLE_COMMAND_LINE " nokaslr norandmaps"

#define QUICK_COMMAND_LINE " cryptomgr.notests"

struct daemon {
	struct child child;
	const char *name, *advice;
};

/* What it returns is good until the next call. */
static struct child *add_daemon(struct launch *launch, const char *name, const char *advice)
{
	struct daemon daemon = { .name = name, .advice = advice };

	g_array_append_val(launch->daemons, daemon);
	return &g_array_index(launch->daemons, struct daemon, launch->daemons->len - 1).child;
}

/*
 * The emulator cannot promise a constant TSC, so each further CPU would spend a tenth of a second
 * on measuring it. With the model's clock, it runs at 1 GHz.
 */
static char *preset_delay_loop(const struct machine *machine)
{
	if (machine->clock != CLOCK_OF_MODEL || machine->cpus == 1 || !machine->kernel->hz)
		return g_strdup("");
	return g_strdup_printf(" lpj=%u", (unsigned)NS_PER_S / machine->kernel->hz);
}

static bool make_command_line(struct launch *launch, const struct launch_options *options,
			      GError **error)
{
	g_autofree char *appended = options->append ? g_strjoinv(" ", options->append) : NULL;
	g_autofree char *delay_loop = preset_delay_loop(&launch->machine);
	/* Every byte on the console is an exit from the guest, which would fill a boot profile. */
	const char *level = options->verbose_console ? "" : " loglevel=5";
	/* A distribution's initrd would wait for a root that nothing names. */
	const char *root = options->initrd && options->disks ? " root=/dev/vda" : "";

	launch->machine.command_line =
		g_strconcat(BASE_COMMAND_LINE, launch->machine.takes_nopvspin ? " nopvspin" : "",
			    options->repeatable ? REPEATABLE_COMMAND_LINE : "",
			    options->quick_start ? QUICK_COMMAND_LINE : "", delay_loop, level, root,
			    appended ? " " : NULL, appended, NULL);
	if (strlen(launch->machine.command_line) > MACHINE_MAX_COMMAND_LINE)
		return fail(error,
			    "the kernel's command line would be longer than %d bytes\nShorten "
			    "--append.",
			    MACHINE_MAX_COMMAND_LINE);
	return true;
}

static bool open_lines(struct launch *launch, GError **error)
{
	for (unsigned line = 0; line < LINE_COUNT; line++) {
		int ends[2];

		if (socketpair(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0, ends) < 0)
			return fail(error, "cannot make a socket for the guest: %s",
				    g_strerror(errno));
		launch->lines[line] = ends[0];
		launch->machine.lines[line] = ends[1];
	}
	launch->machine.serial_input_fd = launch->lines[LINE_SERIAL];
	return true;
}

static bool add_modules(struct launch *launch, const struct kernel_files *files, const char *given,
			GError **error)
{
	g_autofree char *directory =
		locate_modules(files, given, launch->machine.kernel->release, error);

	if (!directory)
		return !given;
	g_ptr_array_add(launch->debug_places, g_canonicalize_filename(directory, NULL));
	module_tree_add(launch->modules, directory);
	return true;
}

static int open_image(const char *option, const char *path, bool writable, GError **error)
{
	OWNED_FD fd = open(path, (writable ? O_RDWR : O_RDONLY) | O_CLOEXEC | O_NONBLOCK);
	struct stat status;

	if (fd < 0 || fstat(fd, &status) < 0)
		return fail_fd(error, "cannot open %s '%s': %s", option, path, g_strerror(errno));
	if ((!S_ISREG(status.st_mode) && !S_ISBLK(status.st_mode)) || lseek(fd, 0, SEEK_END) <= 0)
		return fail_fd(error, "%s '%s' is empty, or is not a file", option, path);
	return fd_steal(&fd);
}

static bool add_qcow2(struct launch *launch, const char *path, const struct launch_options *options,
		      GError **error)
{
	struct child *daemon = add_daemon(launch, "qemu-storage-daemon", "Try a raw image.");
	struct machine_disk disk = { .keep_changes = options->keep_disk_changes, .path = path };
	g_autofree char *name = g_uuid_string_random();

	g_strlcpy(disk.export, name, sizeof(disk.export));
	disk.fd = qcow2_serve(daemon, path, &options->images, disk.keep_changes, name, error);
	if (disk.fd >= 0)
		g_array_append_val(launch->machine.disks, disk);
	else
		g_prefix_error(error, "cannot use --disk '%s': ", path);
	return disk.fd >= 0;
}

static bool add_raw(struct launch *launch, const char *path, const struct launch_options *options,
		    GError **error)
{
	bool keep_changes = options->keep_disk_changes;
	struct machine_disk disk = { open_image("--disk", path, keep_changes, error), keep_changes,
				     "", path };
	char magic[4];

	if (disk.fd < 0)
		return false;
	g_array_append_val(launch->machine.disks, disk);
	if (keep_changes && !file_lock(disk.fd, path, error))
		return false;
	if (!options->images.format && pread(disk.fd, magic, sizeof(magic), 0) == sizeof(magic) &&
	    memcmp(magic, "QFI\xfb", 4) == 0)
		return fail(error,
			    "--disk '%s' starts as a qcow2 image does, but a guest could have "
			    "written that\n"
			    "Say what it is with --disk-format qcow2 or --disk-format raw.",
			    path);
	return true;
}

/* Init mounts it at its own path, except that "/" is read-only and lies under an overlay. */
static bool start_share(struct launch *launch, const char *directory, GError **error)
{
	struct child *daemon =
		add_daemon(launch, "virtiofsd", "Use --copy, which needs no daemon.");
	bool is_root = strcmp(directory, "/") == 0;
	struct machine_share share = { .fd = virtiofsd_start(daemon, directory, is_root, error) };
	g_autofree char *mount = NULL;

	if (share.fd < 0)
		return false;
	g_snprintf(share.tag, sizeof(share.tag), "share%u", launch->machine.shares->len);
	g_array_append_val(launch->machine.shares, share);
	mount = g_strconcat(share.tag, is_root ? NULL : ":", directory, NULL);
	rootfs_add_job(launch, is_root ? JOB_HOST_ROOT : JOB_SHARE, mount);
	return true;
}

static bool add_share(struct launch *launch, const char *given, GError **error)
{
	char *directory = realpath(given, NULL);

	if (directory)
		g_ptr_array_add(launch->shared_directories, directory);
	if (!directory || !g_file_test(directory, G_FILE_TEST_IS_DIR))
		return fail(error, "cannot share '%s': %s", given,
			    g_strerror(directory ? ENOTDIR : errno));
	if (strcmp(directory, "/") == 0)
		return fail(error, "cannot share the whole of '/' for writing\nUse --host-root.");
	g_ptr_array_add(launch->debug_places, g_strdup(directory));
	return start_share(launch, directory, error);
}

static bool add_devices(struct launch *launch, const struct launch_options *options, GError **error)
{
	if ((options->disks ? g_strv_length(options->disks) : 0) +
		    (options->shares ? g_strv_length(options->shares) : 0) >
	    MAX_DISKS_AND_SHARES)
		return fail(error, "there are more than %d disks and shares", MAX_DISKS_AND_SHARES);
	for (char **disk = options->disks; disk && *disk; disk++)
		if (!(qcow2_is_meant(*disk, &options->images) ? add_qcow2 : add_raw)(
			    launch, *disk, options, error))
			return false;
	if (options->host_root && !start_share(launch, "/", error))
		return false;
	if (options->host_root && geteuid() != 0)
		rootfs_add_job(launch, JOB_NO_HOST_RIGHTS, "");
	for (char **share = options->shares; share && *share; share++)
		if (!add_share(launch, *share, error))
			return false;
	if (!options->network.mode)
		return true;
	rootfs_add_job(launch, JOB_NETWORK, "");
	launch->machine.network_fd =
		network_start(add_daemon(launch, "the guest's router", "Please report this."),
			      &options->network, error);
	return launch->machine.network_fd >= 0;
}

static bool require_drivers(struct launch *launch, const struct launch_options *options,
			    GPtrArray *modules, GError **error)
{
	const char *files = options->host_root ? "--host-root" : options->shares ? "--share" : NULL;
	const char *disk = options->disks ? "--disk" : NULL, *init = "the built-in initramfs";
	const char *network = options->network.mode ? "--net" : NULL;
	const char *device = files ?: disk ?: network;
	const struct {
		enum driver driver;
		const char *user;
	} needs[] = {
		{ DRIVER_INITRAMFS, init },
		{ DRIVER_ELF, init },
		{ DRIVER_SERIAL, init },
		{ DRIVER_ACPI, device },
		{ DRIVER_VIRTIO_PCI, device },
		{ DRIVER_VIRTIO_BLK, disk },
		{ DRIVER_VIRTIO_FS, files },
		{ DRIVER_VIRTIO_NET, network },
		{ DRIVER_OVERLAY, options->host_root ? files : NULL },
	};

	for (size_t i = 0; i < G_N_ELEMENTS(needs); i++)
		if (needs[i].user &&
		    !driver_provide(launch->machine.kernel, launch->modules, needs[i].driver,
				    needs[i].user, modules, error))
			return false;
	return true;
}

/* Optional drivers. Their modules are loaded only if the user asked for devices or modules. */
static void offer_drivers(struct launch *launch, const struct launch_options *options,
			  GPtrArray *modules)
{
	const struct kernel *kernel = launch->machine.kernel;
	bool asked = options->disks || options->shares || options->host_root || options->modules ||
		     options->network.mode;
	struct module_tree *tree = asked ? launch->modules : NULL;

	if (!driver_is_built_in(kernel, DRIVER_ACPI) ||
	    !driver_provide(kernel, tree, DRIVER_VIRTIO_PCI, "", modules, NULL))
		return;
	launch->machine.virtio = !options->repeatable;
	if (launch->machine.virtio && launch->kind == LAUNCH_COMMAND &&
	    driver_provide(kernel, tree, DRIVER_VIRTIO_CONSOLE, "", modules, NULL))
		rootfs_add_job(launch, JOB_VIRTIO_CONSOLE, "");
	if (launch->machine.virtio)
		driver_provide(kernel, tree, DRIVER_VIRTIO_RNG, "", modules, NULL);
	if (launch->kind == LAUNCH_ROOT_DISK)
		driver_provide(kernel, tree, DRIVER_EXT4, "", modules, NULL);
}

static bool make_initrd(struct launch *launch, const struct launch_options *options, GError **error)
{
	g_autoptr(GPtrArray) modules = g_ptr_array_new_with_free_func(g_free);

	if (launch->kind == LAUNCH_OWN_INITRD) {
		launch->machine.virtio = !options->repeatable;
		launch->machine.initrd_fd = open_image("--initrd", options->initrd, false, error);
		return launch->machine.initrd_fd >= 0;
	}
	if (!require_drivers(launch, options, modules, error))
		return false;
	offer_drivers(launch, options, modules);
	for (guint i = 0; options->tracepoints && i < options->tracepoints->len; i++)
		rootfs_add_job(launch, JOB_TRACEPOINT, options->tracepoints->pdata[i]);
	return rootfs_build(launch, options, modules, error);
}

/* Room for the kernel at 16 MiB, the initramfs packed and in a tmpfs of half the RAM, and more. */
static bool size_memory(struct machine *machine, uint64_t asked, GError **error)
{
	uint64_t initrd = (uint64_t)lseek(machine->initrd_fd, 0, SEEK_END);
	uint64_t kernel = machine->kernel->end - machine->kernel->start;
	uint64_t needed = align_up(
		16 * MIB + kernel + 3 * initrd + (40 + 2 * (uint64_t)machine->cpus) * MIB, MIB);

	machine->memory_size =
		asked ?: MAX(DEFAULT_MEMORY, align_up(needed + DEFAULT_MEMORY / 2, 64 * MIB));
	if (machine->memory_size < needed)
		return fail(
			error,
			"%zu MiB is too little memory: this kernel and its initramfs need %zu MiB\n"
			"Give --memory %zuM or more.",
			(size_t)(asked / MIB), (size_t)(needed / MIB), (size_t)(needed / MIB));
	return true;
}

static struct launch *launch_new(const struct launch_options *options, const struct kernel *kernel)
{
	struct launch *launch = g_new0(struct launch, 1);

	launch->kind = options->command ? LAUNCH_COMMAND :
		       options->initrd	? LAUNCH_OWN_INITRD :
		       options->disks	? LAUNCH_ROOT_DISK :
					  LAUNCH_BOOT;
	launch->machine = (struct machine){
		.kernel = kernel,
		.initrd_fd = -1,
		.network_fd = -1,
		.cpus = options->cpus,
		.cpu_model = options->cpu_model ?: DEFAULT_CPU_MODEL,
		.takes_nopvspin = symtab_find(kernel->symtab, "parse_nopvspin") &&
				  symtab_find(kernel->symtab, "kvm_wait"),
		.clock = options->clock,
		.repeatable = options->repeatable,
		.layout = options->layout,
		.quick_start = options->quick_start,
		.interactive = options->terminal,
		.disks = g_array_new(false, false, sizeof(struct machine_disk)),
		.shares = g_array_new(false, false, sizeof(struct machine_share)),
	};
	for (unsigned line = 0; line < LINE_COUNT; line++)
		launch->lines[line] = launch->machine.lines[line] = -1;
	launch->modules = module_tree_new(kernel->release);
	launch->debug_places = g_ptr_array_new_with_free_func(g_free);
	launch->initramfs = initramfs_new();
	launch->job = g_byte_array_new();
	launch->shared_directories = g_ptr_array_new_with_free_func(g_free);
	launch->host_root = options->host_root;
	launch->daemons = g_array_new(false, true, sizeof(struct daemon));
	g_array_set_clear_func(launch->daemons, (GDestroyNotify)child_clear);
	return launch;
}

struct launch *launch_prepare(const struct launch_options *options, const struct kernel *kernel,
			      const struct kernel_files *files, GError **error)
{
	OWNED(launch) launch = launch_new(options, kernel);

	if (!make_command_line(launch, options, error))
		return NULL;
	for (char **given = options->modules; given && *given; given++)
		if (!add_modules(launch, files, *given, error))
			return NULL;
	if (!add_modules(launch, files, NULL, error) || !add_devices(launch, options, error) ||
	    !make_initrd(launch, options, error) ||
	    !size_memory(&launch->machine, options->memory_size, error) ||
	    !open_lines(launch, error))
		return NULL;
	return g_steal_pointer(&launch);
}

void launch_free(struct launch *launch)
{
	if (!launch)
		return;
	for (unsigned line = 0; line < LINE_COUNT; line++) {
		fd_close(&launch->lines[line]);
		fd_close(&launch->machine.lines[line]);
	}
	fd_close(&launch->machine.initrd_fd);
	fd_close(&launch->machine.network_fd);
	g_free(launch->machine.command_line);
	for (guint i = 0; i < launch->machine.disks->len; i++)
		close(g_array_index(launch->machine.disks, struct machine_disk, i).fd);
	for (guint i = 0; i < launch->machine.shares->len; i++)
		close(g_array_index(launch->machine.shares, struct machine_share, i).fd);
	g_array_unref(launch->machine.disks);
	g_array_unref(launch->machine.shares);
	g_array_unref(launch->daemons);
	module_tree_free(launch->modules);
	g_ptr_array_unref(launch->debug_places);
	initramfs_free(launch->initramfs);
	g_byte_array_unref(launch->job);
	g_ptr_array_unref(launch->shared_directories);
	g_free(launch);
}

char **launch_backing_files(const struct launch_options *options)
{
	g_autoptr(GStrvBuilder) all = g_strv_builder_new();

	for (char **disk = options->disks; disk && *disk; disk++)
		if (qcow2_is_meant(*disk, &options->images))
			qcow2_list_backing_files(*disk, &options->images, all);
	return g_strv_builder_end(all);
}

bool launch_check_daemons(const struct launch *launch, GError **error)
{
	for (guint i = 0; i < launch->daemons->len; i++) {
		const struct daemon *daemon = &g_array_index(launch->daemons, struct daemon, i);
		g_autofree char *words =
			child_has_ended(&daemon->child) ? child_last_words(&daemon->child) : NULL;

		/* A daemon that is told to end exits with 0, and prints no reason. */
		if (child_has_succeeded(&daemon->child))
			return fail(error,
				    "%s ended: it was asked to, by a signal such as SIGTERM\n%s",
				    daemon->name, daemon->advice);
		if (words)
			return fail(error, "%s ended: %s\n%s", daemon->name, words, daemon->advice);
	}
	return true;
}

static bool is_shared(const struct launch *launch, const char *path)
{
	for (guint i = 0; i < launch->shared_directories->len; i++)
		if (file_is_below(path, launch->shared_directories->pdata[i]))
			return true;
	return false;
}

GBytes *launch_read_file(void *context, const char *guest_path, char **host_path)
{
	const struct launch *launch = context;
	/* The guest chooses the path, and must not lead us to a file that it was not given. */
	g_autofree char *real = realpath(guest_path, NULL);
	const char *path = initramfs_source(launch->initramfs, guest_path);

	if (real && (is_shared(launch, real) || (launch->host_root && !path)))
		path = real;
	if (!path || !g_file_test(path, G_FILE_TEST_IS_REGULAR))
		return NULL;
	*host_path = g_strdup(path);
	/* A mapping of a file that the guest can truncate would let it send us SIGBUS. */
	return is_shared(launch, path) ? program_file_read(path) : file_map(path, NULL);
}

GPtrArray *launch_files_of_size(void *context, uint64_t size)
{
	return initramfs_sources_of_size(((const struct launch *)context)->initramfs, size);
}
