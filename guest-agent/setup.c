/* Makes the initramfs a place where ordinary programs run. What the kernel lacks is left out. */
#include <fcntl.h>
#include <limits.h>
#include <linux/capability.h>
#include <net/if.h>
#include <signal.h>
#include <stdio.h>
#include <sys/ioctl.h>
#include <sys/mount.h>
#include <sys/socket.h>
#include <sys/stat.h>
#include <sys/syscall.h>

#include "guest-agent/guest.h"

#define STAGE "/.host"
#define NEW_ROOT STAGE "/root"
#define FIRST_DISK "/dev/vda"
#define MAX_PARTITIONS 128

static const char *problem(const char *action, const char *object)
{
	static char text[PATH_MAX + 256];

	snprintf(text, sizeof(text), "cannot %s '%s': %m", action, object);
	return text;
}

static void make_parents(const char *path)
{
	char partial[PATH_MAX];

	for (const char *slash = path; (slash = strchr(slash + 1, '/'));) {
		snprintf(partial, sizeof(partial), "%.*s", (int)(slash - path), path);
		mkdir(partial, 0755);
	}
}

static bool mount_at(const char *source, const char *path, const char *type, unsigned long flags,
		     const char *options)
{
	make_parents(path);
	mkdir(path, 0755);
	return mount(source, path, type, flags, options) == 0;
}

static void mount_system(void)
{
	static const char *const mounts[][2] = {
		{ "proc", "/proc" },
		{ "sysfs", "/sys" },
		{ "devtmpfs", "/dev" },
		{ "devpts", "/dev/pts" },
		{ "tmpfs", "/dev/shm" },
		{ "debugfs", "/sys/kernel/debug" },
		{ "tracefs", "/sys/kernel/tracing" },
	};
	static const char *const links[][2] = {
		{ "/proc/self/fd", "/dev/fd" },
		{ "fd/0", "/dev/stdin" },
		{ "fd/1", "/dev/stdout" },
		{ "fd/2", "/dev/stderr" },
	};

	for (size_t i = 0; i < sizeof(mounts) / sizeof(mounts[0]); i++)
		mount_at(mounts[i][0], mounts[i][1], mounts[i][0], 0, NULL);
	for (size_t i = 0; i < sizeof(links) / sizeof(links[0]); i++)
		if (symlink(links[i][0], links[i][1]) < 0 && errno != EEXIST)
			perror(links[i][1]);
}

static void write_setting(const char *path, const char *value)
{
	OWNED_FD fd = open(path, O_WRONLY | O_CLOEXEC);

	if (fd >= 0)
		fd_write_all(fd, value, strlen(value));
}

static void raise_loopback(void)
{
	struct ifreq request = { .ifr_name = "lo", .ifr_flags = IFF_UP | IFF_LOOPBACK };
	OWNED_FD fd = socket(AF_INET, SOCK_DGRAM, 0);

	if (fd >= 0)
		ioctl(fd, SIOCSIFFLAGS, &request);
}

const char *setup_early(const struct job *job)
{
	mount_system();
	for (const char *path = NULL; (path = job_next(job, JOB_DRIVER, path));) {
		OWNED_FD fd = open(path, O_RDONLY | O_CLOEXEC);

		if (fd < 0 || (syscall(SYS_finit_module, fd, "", 0) < 0 && errno != EEXIST))
			return problem("load the driver", basename(path));
		unlink(path);
	}
	return NULL;
}

/* Shows @path of the initramfs at the same place in the new root. */
static bool keep(const char *path)
{
	char target[PATH_MAX];
	struct stat status;

	snprintf(target, sizeof(target), NEW_ROOT "%s", path);
	if (stat(path, &status) < 0)
		return false;
	make_parents(target);
	mknod(target, S_ISDIR(status.st_mode) ? S_IFDIR : S_IFREG | 0644, 0);
	mkdir(target, 0755);
	return mount(path, target, NULL, MS_BIND, NULL) == 0;
}

static bool switch_root(void)
{
	return chdir(NEW_ROOT) == 0 && mount(".", "/", NULL, MS_MOVE, NULL) == 0 &&
	       chroot(".") == 0;
}

static bool mount_any_type(const char *device, unsigned long flags)
{
	FILE *types = fopen("/proc/filesystems", "re");
	bool mounted = false;
	char line[128];

	while (types && !mounted && fgets(line, sizeof(line), types)) {
		line[strcspn(line, "\n")] = '\0';
		mounted = line[0] == '\t' &&
			  mount_at(device, NEW_ROOT, line + 1, MS_SILENT | flags, NULL);
	}
	if (types)
		fclose(types);
	return mounted;
}

static bool holds(const char *device, const char *init)
{
	char path[PATH_MAX];
	struct stat status;
	bool found;

	if (access(device, F_OK) < 0 || !mount_any_type(device, MS_RDONLY))
		return false;
	snprintf(path, sizeof(path), NEW_ROOT "/%s", init);
	found = lstat(path, &status) == 0;
	umount(NEW_ROOT);
	return found;
}

/* The first partition that has @init, or else the whole disk. */
static const char *find_root(const char *init)
{
	static char device[32];

	for (unsigned number = 1; number <= MAX_PARTITIONS; number++) {
		snprintf(device, sizeof(device), FIRST_DISK "%u", number);
		if (holds(device, init))
			return device;
	}
	return FIRST_DISK;
}

const char *setup_root_disk(const struct job *job)
{
	const char *device = job_next(job, JOB_ROOT_DISK, NULL);
	const char *init = job_next(job, JOB_ROOT_INIT, NULL);

	if (!*device)
		device = find_root(init);
	if (!mount_any_type(device, 0))
		return problem("mount a root (name another with --append root=DEVICE) from",
			       device);
	/* As the kernel would. The disk's init mounts the rest. */
	mount("/dev", NEW_ROOT "/dev", NULL, MS_MOVE, NULL);
	if (!switch_root())
		return problem("switch to the root on", device);
	signal(SIGPIPE, SIG_DFL);
	execl(init, init, NULL);
	return problem("run the disk's", init);
}

static void act_as_any_owner(bool allowed)
{
	struct __user_cap_header_struct header = { .version = _LINUX_CAPABILITY_VERSION_3 };
	struct __user_cap_data_struct sets[_LINUX_CAPABILITY_U32S_3];

	if (syscall(SYS_capget, &header, sets) < 0)
		return;
	sets[0].effective = sets[0].permitted & ~(allowed ? 0 : CAP_TO_MASK(CAP_FOWNER));
	syscall(SYS_capset, &header, sets);
}

/*
 * Overlayfs opens lower files with O_NOATIME if whoever mounted it may. The host allows that only
 * to a file's owner, so a daemon without root could open none of the system's files.
 */
static bool mount_overlay(const struct job *job)
{
	bool mounted;

	act_as_any_owner(!job_next(job, JOB_NO_HOST_RIGHTS, NULL));
	mounted = mount_at("overlay", NEW_ROOT, "overlay", 0,
			   "lowerdir=" STAGE "/lower,upperdir=" STAGE "/upper,workdir=" STAGE
			   "/work");
	act_as_any_owner(true);
	return mounted;
}

static const char *enter_host_root(const struct job *job, const char *tag)
{
	if (!mount_at("tmpfs", STAGE, "tmpfs", 0, "mode=755"))
		return problem("mount a tmpfs, which needs CONFIG_TMPFS, at", STAGE);
	mkdir(STAGE "/upper", 0755);
	mkdir(STAGE "/work", 0755);
	if (!mount_at(tag, STAGE "/lower", "virtiofs", MS_RDONLY, NULL))
		return problem("mount the host's", "/");
	if (!mount_overlay(job))
		return problem("lay an overlay on the host's", "/");
	for (const char *path = NULL; (path = job_next(job, JOB_KEEP, path));)
		if (!keep(path))
			return problem("bring into the host's root", path);
	if (!switch_root())
		return problem("switch to the host's", "/");
	mount_system();
	return NULL;
}

const char *setup_files(const struct job *job)
{
	const char *root_tag = job_next(job, JOB_HOST_ROOT, NULL);
	const char *directory = job_next(job, JOB_DIRECTORY, NULL) ?: "/";
	const char *failure = root_tag ? enter_host_root(job, root_tag) : NULL;

	if (failure)
		return failure;
	for (const char *share = NULL; (share = job_next(job, JOB_SHARE, share));) {
		int tag_length = (int)strcspn(share, ":");
		const char *path = share + tag_length + 1;
		char tag[64];

		snprintf(tag, sizeof(tag), "%.*s", tag_length, share);
		if (!mount_at(tag, path, "virtiofs", 0, NULL))
			return problem("mount the share", path);
	}
	make_parents(directory);
	mkdir(directory, 0755);
	if (chdir(directory) < 0)
		return problem("enter", directory);
	raise_loopback();
	if (job_next(job, JOB_NETWORK, NULL) && !network_raise())
		return problem("bring up", NETWORK_CARD);
	write_setting("/proc/sys/kernel/modprobe", GUEST_BIN "/modprobe");
	return NULL;
}
