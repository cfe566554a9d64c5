/* QEMU's emulator as a target, for hosts where KVM does not run the guest. */
#include <sys/epoll.h>

#include "host/launch/embedded.h"
#include "host/target/qemu_command.h"
#include "host/target/qemu_count.h"
#include "host/target/qemu_probe.h"
#include "host/target/qemu_trigger.h"
#include "host/target/qmp.h"
#include "symbols/file.h"
#include "x86/error.h"

#define QEMU_PROGRAM "qemu-system-x86_64"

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
	bool has_probes;
	struct qemu_probes *probes;
	int hold_fd;
	struct qemu_count *count;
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

static void disconnect(struct qemu_target *qemu)
{
	child_clear(&qemu->child);
	qmp_clear(&qemu->qmp);
	fd_close(&qemu->hold_fd);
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
	OWNED_FD hold = -1;
	struct bytes code =
		machine->repeatable ? embedded_tcg_count_plugin() : embedded_tcg_plugin();

	if (!program || !child_connect(&qemu->gdb_fd, &gdb, error) ||
	    !child_connect(&qemu->qmp_fd, &qmp, error) ||
	    (machine->repeatable && !child_connect(&qemu->hold_fd, &hold, error)))
		return false;
	if (with_plugin && (plugin = file_in_memory("tcg-plugin", code, error)) < 0)
		return false;
	child_init(&qemu->child, program);
	qemu_command_build(&qemu->child, machine,
			   &(struct qemu_fds){ qemu->ram.fd, gdb, qmp, plugin, qemu->notes.fd,
					       qemu->has_probes, hold });
	if (!child_spawn(&qemu->child, NULL, NULL, error))
		return false;
	fd_close(&gdb);
	fd_close(&qmp);
	qmp_init(&qemu->qmp, qemu->qmp_fd);
	return qmp_greet(&qemu->qmp) || fail_with_last_words(qemu, "did not start", error);
}

/* Not every QEMU is built to take plugins. Returns whether this one has ours in @has_plugin. */
static bool spawn_best(struct qemu_target *qemu, const struct target_config *config,
		       bool *has_plugin, GError **error)
{
	g_autoptr(GError) failure = NULL;

	*has_plugin = config->sampler;
	if (spawn(qemu, config->machine, *has_plugin, &failure))
		return true;
	if (!*has_plugin || !strstr(failure->message, "plugin") || config->machine->shares->len ||
	    config->probes || config->machine->repeatable) {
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

static bool list_vcpus(struct qemu_target *qemu, const struct target_config *config, GError **error)
{
	g_autoptr(json_object) reply =
		qmp_call(&qemu->qmp, qmp_request("query-cpus-fast", NULL), -1, NULL);
	pid_t *tids = g_new(pid_t, config->machine->cpus);

	*config->vcpus = (struct target_vcpus){ .count = config->machine->cpus, .tids = tids };
	if (info_length(reply, "/return") != config->machine->cpus)
		return fail_with_last_words(qemu, "does not list its vCPUs", error);
	for (unsigned i = 0; i < config->machine->cpus; i++)
		tids[i] = (pid_t)info_number(
			json_object_array_get_idx(info_get(reply, "/return"), i), "/thread-id");
	return true;
}

static void make_trigger(struct qemu_target *qemu, const struct target_config *config,
			 bool has_plugin)
{
	qemu->trigger = qemu_trigger_new(
		config,
		&(struct qemu_guest){
			.gdb = qemu->gdb,
			.vcpus = config->machine->cpus,
			.tids = config->vcpus->tids,
			.notes = has_plugin ? (const struct tcg_note *)qemu->notes.host : NULL,
		});
}

static bool set_up(struct qemu_target *qemu, const struct target_config *config, GError **error)
{
	const struct machine *machine = config->machine;
	size_t shared = machine->repeatable ? sizeof(struct tcg_counts) : sizeof(struct tcg_shared);
	bool has_plugin;

	qemu->has_probes = config->probes;

	if (!ram_create(&qemu->ram, machine->memory_size, true, error) ||
	    !ram_create(&qemu->notes, align_up(shared, GUEST_PAGE_SIZE), true, error) ||
	    !spawn_best(qemu, config, &has_plugin, error))
		return false;
	qemu->gdb = gdb_new(qemu->gdb_fd, machine->cpus, NULL, NULL);
	if (!gdb_describe(qemu->gdb, error) || !list_vcpus(qemu, config, error))
		return false;
	if (machine->repeatable)
		qemu->count = qemu_count_start(
			config, &qemu->ram, (struct tcg_counts *)qemu->notes.host, qemu->hold_fd);
	else if (config->sampler)
		make_trigger(qemu, config, has_plugin);
	if (config->probes)
		qemu->probes = qemu_probes_start(config->probes, config->sampler,
						 (struct tcg_shared *)qemu->notes.host);
	/* It would report each stop and resume, at a cost, and queue the news if nobody read it. */
	qmp_clear(&qemu->qmp);
	fd_close(&qemu->qmp_fd);
	return qemu_watch_end(qemu->gdb_fd, &qemu->target.end_fd, &qemu->lost_fd, error);
}

static void destroy(struct target *target)
{
	struct qemu_target *qemu = self(target);

	qemu_count_stop(qemu->count);
	child_stop(&qemu->child);
	qemu_trigger_free(qemu->trigger);
	qemu_probes_stop(qemu->probes);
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

	qemu->target =
		(struct target){ &target_qemu, "tcg", ram_reader(&qemu->ram), -1, config->notes };
	qemu->gdb_fd = qemu->qmp_fd = qemu->lost_fd = qemu->hold_fd = -1;
	if (set_up(qemu, config, error))
		return &qemu->target;
	destroy(&qemu->target);
	return NULL;
}

static void set_mode(struct target *target, enum target_mode mode)
{
	if (self(target)->trigger)
		qemu_trigger_set_mode(self(target)->trigger, mode);
	if (self(target)->count)
		qemu_count_switch(self(target)->count, mode == TARGET_SAMPLE);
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
	int status;

	/* First, as QEMU does not end while its vCPU is held. */
	qemu_count_stop(g_steal_pointer(&qemu->count));
	status = child_stop(&qemu->child);
	if (qemu->trigger)
		qemu_trigger_join(qemu->trigger);
	qemu_probes_stop(g_steal_pointer(&qemu->probes));
	if (!ended)
		return TARGET_STOPPED;
	if (status == 0)
		return TARGET_OFF_OR_RESET;
	fail_with_last_words(qemu, "ended by itself", error);
	return TARGET_FAILED;
}

const struct target_ops target_qemu = { create, set_mode, start, stop, destroy };
