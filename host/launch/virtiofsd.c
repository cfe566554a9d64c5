#include "host/launch/virtiofsd.h"

#include <fcntl.h>
#include <poll.h>
#include <sched.h>
#include <sys/mount.h>
#include <sys/resource.h>
#include <sys/socket.h>
#include <sys/wait.h>

#include "base/advice.h"
#include "base/error.h"
#include "base/owned.h"
#include "host/launch/sandbox.h"

/* Where a read-only share is mounted in the daemon's own namespace. Any folder would do. */
#define READ_ONLY_VIEW "/sys"

/* Newer daemons announce the host's submounts, which the guest's overlay cannot enter. */
#define ONE_MOUNT "--no-announce-submounts"

#define ANSWER_TIMEOUT_MS 60000

struct confinement {
	const char *directory;
	bool read_only;
	char uid_map[32];
	char gid_map[32];
	struct sandbox_filter filter;
};

static char *find_daemon(GError **error)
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
			 "%s On Debian 12 it is in qemu-system-common.",
			 advice_install(PACKAGE_VIRTIOFSD));
}

static bool write_file(const char *path, const char *text)
{
	OWNED_FD fd = open(path, O_WRONLY | O_CLOEXEC);

	return fd >= 0 && fd_write_all(fd, text, strlen(text));
}

/*
 * The daemon gives up if it cannot drop its groups, which a user namespace forbids. They are the
 * user's own, so it may as well keep them: the call is made to do nothing.
 */
static bool become_root_of_namespace(const struct confinement *confinement)
{
	return unshare(CLONE_NEWUSER) == 0 && write_file("/proc/self/setgroups", "deny") &&
	       write_file("/proc/self/uid_map", confinement->uid_map) &&
	       write_file("/proc/self/gid_map", confinement->gid_map) &&
	       sandbox_load(&confinement->filter);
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
		return "without root it needs user namespaces, or virtiofsd 1.0 or later; this "
		       "host denies them: ";
	if (confinement->read_only && !make_read_only_view(confinement->directory))
		return "a read-only share needs mount namespaces and Linux 5.12 on the host: ";
	return NULL;
}

static const char *confine_in_place(const void *context)
{
	const struct confinement *confinement = context;

	if (confinement->read_only)
		return sandbox_load(&confinement->filter) ?
			       NULL :
			       "without user namespaces it needs seccomp: ";
	return sandbox_allow_writes_below(confinement->directory) ?
		       NULL :
		       "without user namespaces it needs Landlock: ";
}

static struct confinement confinement_of(const char *directory, bool read_only)
{
	struct confinement confinement = { .directory = directory, .read_only = read_only };

	g_snprintf(confinement.uid_map, sizeof(confinement.uid_map), "0 %u 1", geteuid());
	g_snprintf(confinement.gid_map, sizeof(confinement.gid_map), "0 %u 1", getegid());
	sandbox_compile_kept_groups(&confinement.filter);
	return confinement;
}

/* AppArmor may grant the namespace, and then deny every right in it. So all of it is tried. */
static bool has_namespaces(const struct confinement *confinement)
{
	pid_t trial = fork();
	int status = -1;

	if (trial == 0)
		_exit(confine(confinement) != NULL);
	if (trial > 0)
		TEMP_FAILURE_RETRY(waitpid(trial, &status, 0));
	return status == 0;
}

int virtiofsd_start(struct child *child, const char *directory, bool read_only, GError **error)
{
	struct confinement confinement = confinement_of(directory, read_only);
	g_autofree char *program = find_daemon(error);
	g_autofree char *help = program ? child_output(program, "--help", NULL, NULL) : NULL;
	bool is_new = help && strstr(help, "--shared-dir"); /* and not QEMU's old one */
	bool apart = !is_new || has_namespaces(&confinement);
	const char *source = read_only && apart ? READ_ONLY_VIEW : directory;
	const char *cache = read_only ? "always" : "auto";
	struct rlimit files = { 0 };
	OWNED_FD listener = -1;
	OWNED_FD connection = -1;

	if (!program || !child_listen(&listener, &connection, error))
		return -1;
	if (!apart && read_only)
		sandbox_compile_read_only(&confinement.filter);
	child_init(child, program);
	child_add(child, "--fd=%d", child_pass(child, listener));
	/* It holds a descriptor per file in use, and gives up if it asks for more than it may. */
	getrlimit(RLIMIT_NOFILE, &files);
	child_add(child, "--rlimit-nofile=%lu", MIN(files.rlim_max, 1000000));
	if (is_new) {
		child_add(child, "--shared-dir=%s", source);
		child_add(child, "--sandbox=%s", apart ? "chroot" : "none");
		child_add(child, "--cache=%s", cache);
	} else {
		g_autoptr(GString) escaped = g_string_new(source);

		g_string_replace(escaped, "\\", "\\\\", 0);
		g_string_replace(escaped, ",", "\\,", 0);
		child_add(child, "-o");
		child_add(child, "source=%s,sandbox=chroot,cache=%s", escaped->str, cache);
	}
	if (read_only && help && strstr(help, ONE_MOUNT))
		child_add(child, ONE_MOUNT);
	return child_spawn(child, apart ? confine : confine_in_place, &confinement, error) ?
		       fd_steal(&connection) :
		       -1;
}

static bool answers(const char *directory, bool read_only, GError **error)
{
	static const uint32_t get_features[] = { 1, 1, 0 }; /* in version 1 of vhost-user */
	OWNED_CHILD daemon = { 0 };
	OWNED_FD fd = virtiofsd_start(&daemon, directory, read_only, error);
	struct pollfd wait = { fd, POLLIN, 0 };
	g_autofree char *words = NULL;

	if (fd < 0)
		return false;
	if (send(fd, get_features, sizeof(get_features), MSG_NOSIGNAL) > 0 &&
	    poll(&wait, 1, ANSWER_TIMEOUT_MS) == 1 && wait.revents == POLLIN)
		return true;
	child_stop(&daemon);
	words = child_last_words(&daemon);
	return fail(error, "%s cannot work: %s\nUse --copy, which needs no daemon.",
		    read_only ? "--host-root" : "--share", words);
}

char *virtiofsd_try(GError **error)
{
	return answers("/usr", false, error) && answers("/", true, error) ? find_daemon(error) :
									    NULL;
}
