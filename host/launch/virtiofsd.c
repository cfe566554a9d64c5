#include "host/launch/virtiofsd.h"

#include <errno.h>
#include <fcntl.h>
#include <linux/filter.h>
#include <linux/seccomp.h>
#include <sched.h>
#include <sys/mount.h>
#include <sys/prctl.h>
#include <sys/resource.h>
#include <sys/socket.h>
#include <sys/syscall.h>
#include <sys/un.h>

#include "symbols/file.h"
#include "x86/error.h"
#include "x86/owned.h"

/*
 * Where the daemon sees a read-only folder, in a mount namespace of its own. Any folder would do.
 */
#define READ_ONLY_VIEW "/sys"

/* Newer daemons show each of the host's mounts as one, and the guest's overlay cannot enter those.
 */
#define ONE_MOUNT "--no-announce-submounts"

struct confinement {
	const char *directory;
	bool read_only;
	char uid_map[32];
	char gid_map[32];
};

char *virtiofsd_find(GError **error)
{
	static const char *const paths[] = { "/usr/libexec/virtiofsd", "/usr/lib/qemu/virtiofsd",
					     "/usr/lib/virtiofsd", "virtiofsd" };

	for (size_t i = 0; i < G_N_ELEMENTS(paths); i++) {
		char *path = g_find_program_in_path(paths[i]);

		if (path)
			return path;
	}
	return fail_null(error,
			 "cannot find virtiofsd, which --share and --host-root need\n"
			 "Install the package 'virtiofsd', or on Debian 12 'qemu-system-common'.");
}

static bool write_file(const char *path, const char *text)
{
	OWNED_FD fd = open(path, O_WRONLY | O_CLOEXEC);

	return fd >= 0 && file_write_all(fd, text, strlen(text));
}

/*
 * The daemon gives up if it cannot drop its groups, which a user namespace forbids. They are the
 * user's own, so it may as well keep them: the call is made to do nothing.
 */
static bool keep_groups(void)
{
	struct sock_filter filter[] = {
		BPF_STMT(BPF_LD | BPF_W | BPF_ABS, offsetof(struct seccomp_data, nr)),
		BPF_JUMP(BPF_JMP | BPF_JEQ | BPF_K, SYS_setgroups, 0, 1),
		BPF_STMT(BPF_RET | BPF_K, SECCOMP_RET_ERRNO),
		BPF_STMT(BPF_RET | BPF_K, SECCOMP_RET_ALLOW),
	};

	return prctl(PR_SET_SECCOMP, SECCOMP_MODE_FILTER,
		     &(struct sock_fprog){ G_N_ELEMENTS(filter), filter }) == 0;
}

static bool become_root_of_namespace(const struct confinement *confinement)
{
	return unshare(CLONE_NEWUSER) == 0 && write_file("/proc/self/setgroups", "deny") &&
	       write_file("/proc/self/uid_map", confinement->uid_map) &&
	       write_file("/proc/self/gid_map", confinement->gid_map) && keep_groups();
}

static bool make_read_only_view(const char *directory)
{
	struct mount_attr attributes = { .attr_set = MOUNT_ATTR_RDONLY };

	return unshare(CLONE_NEWNS) == 0 &&
	       mount(NULL, "/", NULL, MS_REC | MS_PRIVATE, NULL) == 0 &&
	       mount(directory, READ_ONLY_VIEW, NULL, MS_BIND | MS_REC, NULL) == 0 &&
	       mount_setattr(AT_FDCWD, READ_ONLY_VIEW, AT_RECURSIVE, &attributes,
			     sizeof(attributes)) == 0;
}

static const char *confine(const void *context)
{
	const struct confinement *confinement = context;

	if (geteuid() != 0 && !become_root_of_namespace(confinement))
		return "without root it needs user namespaces, which this host denies: ";
	if (confinement->read_only && !make_read_only_view(confinement->directory))
		return "a read-only share needs mount namespaces and Linux 5.12 on the host: ";
	return NULL;
}

/*
 * The daemon wants a listening socket. This one has room for one connection in its queue, and ours
 * is in it before the daemon starts, so no other process can take its place.
 */
static bool make_sockets(int *listener, int *connection)
{
	struct sockaddr_un address = { .sun_family = AF_UNIX };
	socklen_t size = sizeof(address);

	*listener = socket(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0);
	*connection = socket(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC | SOCK_NONBLOCK, 0);
	return *listener >= 0 && *connection >= 0 &&
	       bind(*listener, (struct sockaddr *)&address, sizeof(address.sun_family)) == 0 &&
	       listen(*listener, 0) == 0 &&
	       getsockname(*listener, (struct sockaddr *)&address, &size) == 0 &&
	       connect(*connection, (struct sockaddr *)&address, size) == 0 &&
	       fcntl(*connection, F_SETFL, 0) == 0;
}

/* It holds a descriptor for each file in use, and gives up if it asks for more than it may. */
static unsigned long file_limit(void)
{
	struct rlimit limit = { 0 };

	getrlimit(RLIMIT_NOFILE, &limit);
	return MIN(limit.rlim_max, 1000000);
}

static bool takes_option(const char *program, const char *option)
{
	g_autofree char *help = NULL;

	return g_spawn_sync(NULL, (char *[]){ (char *)program, "--help", NULL }, NULL,
			    G_SPAWN_STDERR_TO_DEV_NULL, NULL, NULL, &help, NULL, NULL, NULL) &&
	       strstr(help, option);
}

int virtiofsd_start(struct child *child, const char *directory, bool read_only, GError **error)
{
	struct confinement confinement = { .directory = directory, .read_only = read_only };
	g_autoptr(GString) source = g_string_new(read_only ? READ_ONLY_VIEW : directory);
	g_autofree char *program = virtiofsd_find(error);
	OWNED_FD listener = -1;
	OWNED_FD connection = -1;

	if (!program)
		return -1;
	if (!make_sockets(&listener, &connection)) {
		(void)fail(error, "cannot make a socket for virtiofsd: %s", g_strerror(errno));
		return -1;
	}
	g_snprintf(confinement.uid_map, sizeof(confinement.uid_map), "0 %u 1", geteuid());
	g_snprintf(confinement.gid_map, sizeof(confinement.gid_map), "0 %u 1", getegid());
	g_string_replace(source, "\\", "\\\\", 0);
	g_string_replace(source, ",", "\\,", 0);
	/* QEMU's old daemon and its successor both take these. */
	child_init(child, program);
	child_add(child, "--fd=%d", child_pass(child, listener));
	child_add(child, "--rlimit-nofile=%lu", file_limit());
	child_add(child, "-o");
	child_add(child, "source=%s,sandbox=chroot,cache=%s", source->str,
		  read_only ? "always" : "auto");
	if (read_only && takes_option(program, ONE_MOUNT))
		child_add(child, ONE_MOUNT);
	return child_spawn(child, confine, &confinement, error) ? fd_steal(&connection) : -1;
}
