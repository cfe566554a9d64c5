/* QEMU's emulator as a target, for hosts where KVM does not run the guest. */
#include "host/target/tcg/tcg.h"

#include <sys/epoll.h>

#include "base/error.h"
#include "host/launch/unpacked.h"
#include "host/qemu/qmp.h"
#include "host/qemu/stub_trigger.h"
#include "host/target/tcg/command.h"
#include "host/target/tcg/loader.h"
#include "host/target/tcg/news.h"
#include "host/target/tcg/server.h"
#include "host/target/tcg/trial.h"

struct qemu_target {
	struct target target;
	struct ram ram;
	struct ram shared; /* with the plugin */
	struct child child;
	int gdb_fd;
	int qmp_fd;
	int lost_fd;
	struct qmp qmp; /* once the guest runs, only its events are read */
	int spare_fd;	/* a second monitor, which sends no news until it is greeted */
	struct qmp spare;
	const struct machine *machine;
	struct gdb *gdb;
	unsigned vcpus;

	/* At most one of them. */
	struct tcg_server *server;
	struct stub_trigger *stub_trigger;
};

static struct qemu_target *self(struct target *target)
{
	return (struct qemu_target *)target;
}

bool target_qemu_offer(struct guest *guest, GError **error)
{
	const struct qemu_trial *trial = qemu_trial(error);
	const char **missing = guest->missing;

	if (!trial)
		return false;
	guest_set_emulated(guest);
	guest_set_backend(guest, &target_qemu);
	missing[NEED_SITES] = missing[NEED_INSTRUCTION_CLOCK] = missing[NEED_MODEL] =
		trial->unsupported;
	if (trial->unsupported)
		return true;
	if (!trial->found.icount)
		missing[NEED_MODEL] = missing[NEED_INSTRUCTION_CLOCK] =
			"this QEMU keeps its clock in a way that our plugin does not "
			"know\nUse one from 7.2 to 11.1.";
	else if (guest->vcpus > 1 && !trial->found.can_yield)
		missing[NEED_MODEL] = "this QEMU does not let the model run several vCPUs\n"
				      "Leave --cpus out, or use one that is built with modules.";
	return true;
}

static struct tcg_shared *shared_of(const struct qemu_target *qemu)
{
	return (struct tcg_shared *)qemu->shared.host;
}

/* Returns its status. */
static int end_qemu(struct qemu_target *qemu)
{
	/* First, as QEMU does not end while a vCPU is held. */
	tcg_server_free(g_steal_pointer(&qemu->server));
	return child_stop(&qemu->child);
}

static bool fail_with_last_words(struct qemu_target *qemu, const char *what, GError **error)
{
	g_autofree char *words = NULL;

	end_qemu(qemu);
	words = child_last_words(&qemu->child);
	return fail(error, "QEMU %s: %s", what, words);
}

static bool spawn(struct qemu_target *qemu, const struct machine *machine, GError **error)
{
	const struct qemu_trial *trial = qemu_trial(error);
	OWNED_FD gdb = -1;
	OWNED_FD qmp = -1;
	OWNED_FD spare = -1;
	OWNED_FD kernel = -1;
	struct boot_placed placed;

	if (unpacked_place(machine, &qemu->ram, &placed) &&
	    (kernel = loader_make(bytes_of(machine->kernel->file), &placed, error)) < 0)
		return false;
	/* No other clock sees the host's page faults. */
	if (machine->prefault && machine->clock == CLOCK_OF_HOST)
		ram_start_populating(&qemu->ram);
	if (!trial || !child_connect(&qemu->gdb_fd, &gdb, error) ||
	    !child_connect(&qemu->qmp_fd, &qmp, error) ||
	    !child_connect(&qemu->spare_fd, &spare, error))
		return false;
	child_init(&qemu->child, trial->program);
	shared_of(qemu)->console_fd = qemu_command_build(
		&qemu->child, machine,
		&(struct qemu_fds){ qemu->ram.fd, gdb, qmp, qemu->server ? qemu->shared.fd : -1,
				    spare, kernel },
		trial->plugin_version);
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
static bool launch(struct qemu_target *qemu, const struct target_config *config, GError **error)
{
	if (!spawn(qemu, config->machine, error))
		return false;
	qemu->gdb = gdb_new(qemu->gdb_fd, qemu->vcpus, NULL, NULL);
	if (!gdb_describe(qemu->gdb, error) || !list_vcpus(qemu, config, error) ||
	    !stub_watch_end(qemu->gdb_fd, &qemu->target.end_fd, &qemu->lost_fd, error))
		return false;
	if (!qemu->server)
		return true;
	return (gdb_continue(qemu->gdb) &&
		tcg_server_connect(qemu->server, config, qemu->target.end_fd)) ||
	       fail_with_last_words(qemu, "ended before its first instruction", error);
}

/* Not every QEMU is built to take plugins. */
static bool launch_best(struct qemu_target *qemu, const struct target_config *config,
			GError **error)
{
	const char *unsupported = qemu_trial(NULL)->unsupported;

	if (config->sampler && !unsupported)
		qemu->server = tcg_server_new(config, &qemu->ram, shared_of(qemu));
	if (!launch(qemu, config, error))
		return false;
	if (!config->sampler || !unsupported)
		return true;
	g_ptr_array_add(config->notes,
			g_strconcat("the self time of short functions is charged to their callers, "
				    "since ",
				    unsupported, NULL));
	qemu->stub_trigger = stub_trigger_new(
		config, &(struct stub_guest){ qemu->gdb, qemu->vcpus, config->vcpus->tids,
					      .starts_stopped = true });
	return true;
}

static void destroy(struct target *target)
{
	struct qemu_target *qemu = self(target);

	end_qemu(qemu);
	stub_trigger_free(qemu->stub_trigger);
	gdb_free(g_steal_pointer(&qemu->gdb));
	fd_close(&qemu->target.end_fd);
	fd_close(&qemu->lost_fd);
	child_clear(&qemu->child);
	qmp_clear(&qemu->qmp);
	qmp_clear(&qemu->spare);
	fd_close(&qemu->gdb_fd);
	fd_close(&qemu->qmp_fd);
	fd_close(&qemu->spare_fd);
	ram_destroy(&qemu->shared);
	ram_destroy(&qemu->ram);
	g_free(qemu);
}

static struct target *create(const struct target_config *config, GError **error)
{
	struct qemu_target *qemu = g_new0(struct qemu_target, 1);

	qemu->target = (struct target){ &target_qemu, .end_fd = -1, .notes = config->notes };
	qemu->gdb_fd = qemu->qmp_fd = qemu->spare_fd = qemu->lost_fd = -1;
	qemu->vcpus = config->machine->cpus;
	qemu->machine = config->machine;
	if (ram_create(&qemu->ram, config->machine->memory_size, true, error) &&
	    ram_create(&qemu->shared, align_up(sizeof(struct tcg_shared), GUEST_PAGE_SIZE), true,
		       error) &&
	    launch_best(qemu, config, error)) {
		qemu->target.ram = ram_reader(&qemu->ram);
		return &qemu->target;
	}
	destroy(&qemu->target);
	return NULL;
}

static void set_mode(struct target *target, enum target_mode mode)
{
	if (mode == TARGET_SAMPLE)
		ram_finish_populating(&self(target)->ram);
	if (self(target)->server)
		tcg_server_set_mode(self(target)->server, mode);
	if (self(target)->stub_trigger)
		stub_trigger_set_mode(self(target)->stub_trigger, mode);
}

static void flush(struct target *target)
{
	if (self(target)->server)
		tcg_server_flush(self(target)->server);
}

static void start(struct target *target)
{
	struct qemu_target *qemu = self(target);

	if (qemu->server)
		tcg_server_start(qemu->server);
	else if (qemu->stub_trigger)
		stub_trigger_start(qemu->stub_trigger, qemu->lost_fd);
	else
		gdb_continue(qemu->gdb);
}

/* Unlike the gdb stub, the monitor does not wait for a vCPU that is held until we answer it. */
static bool is_halted(struct target *target)
{
	struct qemu_target *qemu = self(target);
	g_autoptr(json_object) reply = NULL;
	unsigned halted = 0;

	if (!qemu->spare.input) {
		qmp_init(&qemu->spare, qemu->spare_fd);
		qmp_greet(&qemu->spare);
	}
	reply = qmp_call(
		&qemu->spare,
		qmp_request("human-monitor-command", "command-line", "info registers -a", NULL), -1,
		NULL);
	/* Each vCPU has a line like "RIP=... RFL=00000046 [---Z-P-] CPL=0 II=0 A20=1 SMM=0 HLT=1".
	 */
	for (const char *at = info_string(reply, "/return"); (at = strstr(at, "FL=")); at++)
		halted += !(g_ascii_strtoull(at + strlen("FL="), NULL, 16) & X86_FLAGS_IF) &&
			  g_strstr_len(at, (gssize)strcspn(at, "\n"), "HLT=1");
	return halted == qemu->vcpus;
}

static bool check(struct target *target, GError **error)
{
	struct qemu_target *qemu = self(target);

	return qemu_news_check(&qemu->qmp, &qemu->child, qemu->machine, qemu->stub_trigger, error);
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
	fail_with_last_words(qemu, "ended", error);
	return TARGET_FAILED;
}

const struct target_ops target_qemu = {
	.missing[NEED_EXITS] = "cannot count 'vm-exits': QEMU's emulator has none\n"
			       "They need KVM: 'tprof-vm doctor' says how to get it.",
	.create = create,
	.set_mode = set_mode,
	.start = start,
	.check = check,
	.stop = stop,
	.destroy = destroy,
	.flush = flush,
	.is_halted = is_halted,
};
