/* QEMU's emulator as a target, for hosts where KVM does not run the guest. */
#include <sys/epoll.h>

#include "host/launch/embedded.h"
#include "host/probe/probes.h"
#include "host/target/qemu_command.h"
#include "host/target/qemu_count.h"
#include "host/target/qmp.h"
#include "host/target/stub_trigger.h"
#include "host/target/tcg_trigger.h"
#include "symbols/file.h"
#include "x86/error.h"

#define QEMU_PROGRAM "qemu-system-x86_64"

struct qemu_target {
	struct target target;
	struct ram ram;
	struct ram shared; /* with the plugin */
	struct child child;
	int gdb_fd;
	int qmp_fd;
	int lost_fd;
	struct qmp qmp;
	struct gdb *gdb;
	int hold_fd;
	unsigned vcpus;
	bool started;
	struct probes *probes; /* or NULL */
	bool has_holds;	       /* the plugin is that of tcg_holds.h */

	/* At most one of them. */
	struct tcg_triggers *triggers;
	struct stub_trigger *stub_trigger;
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

static struct tcg_shared *holds_of(const struct qemu_target *qemu)
{
	return (struct tcg_shared *)qemu->shared.host;
}

/* Returns its status. */
static int end_qemu(struct qemu_target *qemu)
{
	int status;

	/* First, as QEMU does not end while a vCPU is held. */
	qemu_count_stop(g_steal_pointer(&qemu->count));
	if (qemu->has_holds && !qemu->started)
		tcg_triggers_let_go(holds_of(qemu), qemu->vcpus);
	status = child_stop(&qemu->child);
	tcg_triggers_free(g_steal_pointer(&qemu->triggers));
	return status;
}

static void disconnect(struct qemu_target *qemu)
{
	gdb_free(g_steal_pointer(&qemu->gdb));
	fd_close(&qemu->target.end_fd);
	fd_close(&qemu->lost_fd);
	child_clear(&qemu->child);
	qmp_clear(&qemu->qmp);
	fd_close(&qemu->hold_fd);
	fd_close(&qemu->gdb_fd);
	fd_close(&qemu->qmp_fd);
}

static bool fail_with_last_words(struct qemu_target *qemu, const char *what, GError **error)
{
	g_autofree char *words = NULL;

	end_qemu(qemu);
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
			   &(struct qemu_fds){ qemu->ram.fd, gdb, qmp, plugin, qemu->shared.fd,
					       qemu->probes != NULL, hold });
	if (!child_spawn(&qemu->child, NULL, NULL, error))
		return false;
	fd_close(&gdb);
	fd_close(&qmp);
	qmp_init(&qemu->qmp, qemu->qmp_fd);
	return qmp_greet(&qemu->qmp) || fail_with_last_words(qemu, "did not start", error);
}

static bool list_vcpus(struct qemu_target *qemu, const struct target_config *config, GError **error)
{
	g_autoptr(json_object) reply =
		qmp_call(&qemu->qmp, qmp_request("query-cpus-fast", NULL), -1, NULL);
	pid_t *tids = g_new(pid_t, config->machine->cpus);

	g_free(config->vcpus->tids);
	*config->vcpus = (struct target_vcpus){ .count = config->machine->cpus, .tids = tids };
	if (info_length(reply, "/return") != config->machine->cpus)
		return fail_with_last_words(qemu, "does not list its vCPUs", error);
	for (unsigned i = 0; i < config->machine->cpus; i++)
		tids[i] = (pid_t)info_number(
			json_object_array_get_idx(info_get(reply, "/return"), i), "/thread-id");
	return true;
}

/* Leaves the guest before its first instruction. */
static bool launch(struct qemu_target *qemu, const struct target_config *config, bool with_plugin,
		   GError **error)
{
	qemu->has_holds = with_plugin && !config->machine->repeatable;
	if (qemu->has_holds)
		holds_of(qemu)->period_ns = config->events->timer_period_ns;
	if (!spawn(qemu, config->machine, with_plugin, error))
		return false;
	qemu->gdb = gdb_new(qemu->gdb_fd, qemu->vcpus, NULL, NULL);
	if (!gdb_describe(qemu->gdb, error) || !list_vcpus(qemu, config, error) ||
	    !stub_watch_end(qemu->gdb_fd, &qemu->target.end_fd, &qemu->lost_fd, error))
		return false;
	/* It would report each stop and resume, at a cost, and queue the news if nobody read it. */
	qmp_clear(&qemu->qmp);
	fd_close(&qemu->qmp_fd);
	if (!qemu->has_holds)
		return true;
	return (gdb_continue(qemu->gdb) &&
		tcg_triggers_can_work(holds_of(qemu), qemu->target.end_fd)) ||
	       fail_with_last_words(qemu, "does not give our plugin its registers", error);
}

/* Not every QEMU is built to take plugins. */
static bool launch_best(struct qemu_target *qemu, const struct target_config *config,
			GError **error)
{
	g_autoptr(GError) failure = NULL;

	if (launch(qemu, config, config->sampler, &failure))
		return true;
	if (!config->sampler || !strstr(failure->message, "plugin") ||
	    config->machine->shares->len || config->probes || config->machine->repeatable) {
		g_propagate_error(error, g_steal_pointer(&failure));
		return false;
	}
	g_ptr_array_add(config->notes,
			g_strdup("this QEMU does not work with our plugin, so the self time of "
				 "short functions is charged to their callers"));
	disconnect(qemu);
	return launch(qemu, config, false, error);
}

static bool set_up(struct qemu_target *qemu, const struct target_config *config, GError **error)
{
	const struct machine *machine = config->machine;
	size_t shared = machine->repeatable ? sizeof(struct tcg_counts) : sizeof(struct tcg_shared);

	qemu->vcpus = machine->cpus;
	qemu->probes = config->probes;
	if (!ram_create(&qemu->ram, machine->memory_size, true, error) ||
	    !ram_create(&qemu->shared, align_up(shared, GUEST_PAGE_SIZE), true, error) ||
	    !launch_best(qemu, config, error))
		return false;
	if (machine->repeatable)
		qemu->count = qemu_count_start(
			config, &qemu->ram, (struct tcg_counts *)qemu->shared.host, qemu->hold_fd);
	else if (qemu->has_holds)
		qemu->triggers = tcg_triggers_new(config, holds_of(qemu));
	else if (config->sampler)
		qemu->stub_trigger =
			stub_trigger_new(config, &(struct stub_guest){ qemu->gdb, qemu->vcpus,
								       config->vcpus->tids, NULL });
	return true;
}

static void destroy(struct target *target)
{
	struct qemu_target *qemu = self(target);

	end_qemu(qemu);
	stub_trigger_free(qemu->stub_trigger);
	disconnect(qemu);
	ram_destroy(&qemu->shared);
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
	if (self(target)->triggers)
		tcg_triggers_set_mode(self(target)->triggers, mode);
	if (self(target)->stub_trigger)
		stub_trigger_set_mode(self(target)->stub_trigger, mode);
	if (self(target)->count)
		qemu_count_switch(self(target)->count, mode == TARGET_SAMPLE);
}

static void flush(struct target *target)
{
	if (self(target)->count)
		qemu_count_flush(self(target)->count);
}

static void reset(struct target *target)
{
	if (self(target)->probes)
		probes_reset(self(target)->probes);
}

static void start(struct target *target)
{
	struct qemu_target *qemu = self(target);

	qemu->started = true;
	if (qemu->triggers)
		tcg_triggers_start(qemu->triggers);
	else if (qemu->stub_trigger)
		stub_trigger_start(qemu->stub_trigger, qemu->lost_fd);
	else
		gdb_continue(qemu->gdb);
}

static enum target_end stop(struct target *target, GError **error)
{
	struct qemu_target *qemu = self(target);
	struct epoll_event event;
	bool ended = epoll_wait(target->end_fd, &event, 1, 0) > 0;
	int status = end_qemu(qemu);

	if (qemu->stub_trigger)
		stub_trigger_join(qemu->stub_trigger);
	if (!ended)
		return TARGET_STOPPED;
	if (status == 0)
		return TARGET_OFF_OR_RESET;
	fail_with_last_words(qemu, "ended by itself", error);
	return TARGET_FAILED;
}

const struct target_ops target_qemu = {
	.create = create,
	.set_mode = set_mode,
	.start = start,
	.stop = stop,
	.destroy = destroy,
	.flush = flush,
	.reset = reset,
};
