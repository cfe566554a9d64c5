/* QEMU's emulator as a target, for hosts where KVM does not run the guest. */
#include <errno.h>
#include <sys/epoll.h>
#include <sys/eventfd.h>
#include <sys/socket.h>

#include "host/launch/embedded.h"
#include "host/target/qemu_command.h"
#include "host/target/qemu_trigger.h"
#include "host/target/qmp.h"
#include "symbols/file.h"
#include "x86/error.h"

#define QEMU_PROGRAM "qemu-system-x86_64"
#define START_TIMEOUT_S 60

struct qemu_target {
	struct target target;
	struct ram ram;
	struct ram notes; /* for the plugin */
	struct child child;
	int gdb_fd;
	int qmp_fd;
	int lost_fd;
	struct qmp qmp;
	struct gdb *gdb;
	struct qemu_trigger *trigger;
};

static struct qemu_target *self(struct target *target)
{
	return (struct qemu_target *)target;
}

char *target_qemu_find(GError **error)
{
	return g_find_program_in_path(QEMU_PROGRAM) ?:
						      fail_null(error, "cannot find " QEMU_PROGRAM
								       "\nInstall it: 'sudo apt install qemu-system-x86'.");
}

static bool connect_pair(int *ours, int *theirs, GError **error)
{
	const struct timeval timeout = { .tv_sec = START_TIMEOUT_S };
	int ends[2];

	if (socketpair(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0, ends) < 0)
		return fail(error, "cannot make a socket for QEMU: %s", g_strerror(errno));
	setsockopt(ends[0], SOL_SOCKET, SO_RCVTIMEO, &timeout, sizeof(timeout));
	*ours = ends[0];
	*theirs = ends[1];
	return true;
}

static void disconnect(struct qemu_target *qemu)
{
	child_clear(&qemu->child);
	qmp_close(&qemu->qmp);
	fd_close(&qemu->gdb_fd);
	fd_close(&qemu->qmp_fd);
}

static bool fail_with_last_words(struct qemu_target *qemu, const char *what, GError **error)
{
	g_autofree char *words = NULL;

	child_stop(&qemu->child);
	words = child_last_words(&qemu->child);
	return fail(error, "QEMU %s: %s", what, words);
}

static bool spawn(struct qemu_target *qemu, const struct machine *machine, bool with_plugin,
		  GError **error)
{
	g_autofree char *program = target_qemu_find(error);
	OWNED_FD plugin = -1;
	OWNED_FD gdb = -1;
	OWNED_FD qmp = -1;

	if (!program || !connect_pair(&qemu->gdb_fd, &gdb, error) ||
	    !connect_pair(&qemu->qmp_fd, &qmp, error))
		return false;
	if (with_plugin &&
	    (plugin = file_in_memory("tcg-plugin", embedded_tcg_plugin(), error)) < 0)
		return false;
	child_init(&qemu->child, program);
	qemu_command_build(&qemu->child, machine,
			   &(struct qemu_fds){ qemu->ram.fd, gdb, qmp, plugin, qemu->notes.fd });
	if (!child_spawn(&qemu->child, NULL, NULL, error))
		return false;
	fd_close(&gdb);
	fd_close(&qmp);
	return qmp_open(&qemu->qmp, qemu->qmp_fd) ||
	       fail_with_last_words(qemu, "did not start", error);
}

/* Not every QEMU is built to take plugins. Returns whether this one has ours in @has_plugin. */
static bool spawn_best(struct qemu_target *qemu, const struct target_config *config,
		       bool *has_plugin, GError **error)
{
	g_autoptr(GError) failure = NULL;

	*has_plugin = config->sampler;
	if (spawn(qemu, config->machine, *has_plugin, &failure))
		return true;
	if (!*has_plugin || !strstr(failure->message, "plugin") || config->machine->shares->len) {
		g_propagate_error(error, g_steal_pointer(&failure));
		return false;
	}
	*has_plugin = false;
	g_ptr_array_add(config->notes,
			g_strdup("this QEMU does not load our plugin, so the self time of "
				 "short functions is charged to their callers"));
	disconnect(qemu);
	return spawn(qemu, config->machine, false, error);
}

static bool make_trigger(struct qemu_target *qemu, const struct target_config *config,
			 bool has_plugin, GError **error)
{
	g_autoptr(json_object) reply = qmp_execute(&qemu->qmp, "query-cpus-fast");
	g_autofree pid_t *tids = g_new(pid_t, config->machine->cpus);

	if (info_length(reply, "/return") != config->machine->cpus)
		return fail_with_last_words(qemu, "does not list its vCPUs", error);
	for (unsigned i = 0; i < config->machine->cpus; i++)
		tids[i] = (pid_t)info_number(
			json_object_array_get_idx(info_get(reply, "/return"), i), "/thread-id");
	qemu->trigger =
		qemu_trigger_new(config, qemu->gdb, qemu->child.pid, tids,
				 has_plugin ? (const struct tcg_note *)qemu->notes.host : NULL);
	return true;
}

/* The guest has ended when QEMU hangs up, and is no use to us once the stub is lost. */
static bool watch_for_end(struct qemu_target *qemu, GError **error)
{
	struct epoll_event hangup = { .events = EPOLLRDHUP }, lost = { .events = EPOLLIN };

	qemu->target.end_fd = epoll_create1(EPOLL_CLOEXEC);
	qemu->lost_fd = eventfd(0, EFD_CLOEXEC);
	if (epoll_ctl(qemu->target.end_fd, EPOLL_CTL_ADD, qemu->gdb_fd, &hangup) < 0 ||
	    epoll_ctl(qemu->target.end_fd, EPOLL_CTL_ADD, qemu->lost_fd, &lost) < 0)
		return fail(error, "cannot watch QEMU: %s", g_strerror(errno));
	return true;
}

static bool set_up(struct qemu_target *qemu, const struct target_config *config, GError **error)
{
	const struct machine *machine = config->machine;
	bool has_plugin;

	if (!ram_create(&qemu->ram, machine->memory_size, true, error) ||
	    !ram_create(&qemu->notes, TCG_NOTES_MAX_VCPUS * sizeof(struct tcg_note), true, error) ||
	    !spawn_best(qemu, config, &has_plugin, error))
		return false;
	qemu->gdb = gdb_open(qemu->gdb_fd, machine->cpus, error);
	if (!qemu->gdb || (config->sampler && !make_trigger(qemu, config, has_plugin, error)))
		return false;
	/* It would report each stop and resume, at a cost, and queue the news if nobody read it. */
	qmp_close(&qemu->qmp);
	fd_close(&qemu->qmp_fd);
	return watch_for_end(qemu, error);
}

static void destroy(struct target *target)
{
	struct qemu_target *qemu = self(target);

	child_stop(&qemu->child);
	qemu_trigger_free(qemu->trigger);
	gdb_free(qemu->gdb);
	disconnect(qemu);
	fd_close(&qemu->lost_fd);
	fd_close(&target->end_fd);
	ram_destroy(&qemu->notes);
	ram_destroy(&qemu->ram);
	g_free(qemu);
}

static struct target *create(const struct target_config *config, GError **error)
{
	struct qemu_target *qemu = g_new0(struct qemu_target, 1);

	qemu->target = (struct target){ &target_qemu, &qemu->ram, -1, config->notes };
	qemu->gdb_fd = qemu->qmp_fd = qemu->lost_fd = -1;
	if (set_up(qemu, config, error))
		return &qemu->target;
	destroy(&qemu->target);
	return NULL;
}

static void set_mode(struct target *target, enum target_mode mode)
{
	if (self(target)->trigger)
		qemu_trigger_set_mode(self(target)->trigger, mode);
}

static void start(struct target *target)
{
	struct qemu_target *qemu = self(target);

	if (qemu->trigger)
		qemu_trigger_start(qemu->trigger, qemu->lost_fd);
	else
		gdb_continue(qemu->gdb);
}

static enum target_end stop(struct target *target, GError **error)
{
	struct qemu_target *qemu = self(target);
	struct epoll_event event;
	bool ended = epoll_wait(target->end_fd, &event, 1, 0) > 0;
	int status = child_stop(&qemu->child);

	if (qemu->trigger)
		qemu_trigger_join(qemu->trigger);
	if (!ended)
		return TARGET_STOPPED;
	if (status == 0)
		return TARGET_OFF_OR_RESET;
	fail_with_last_words(qemu, "ended by itself", error);
	return TARGET_FAILED;
}

const struct target_ops target_qemu = { "tcg", create, set_mode, start, stop, destroy };
