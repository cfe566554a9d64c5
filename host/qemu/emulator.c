#include "host/qemu/emulator.h"

#include <sys/epoll.h>

#include "host/launch/unpacked.h"
#include "host/qemu/command.h"
#include "host/qemu/loader.h"
#include "host/qemu/stub_trigger.h"
#include "host/qemu/trial.h"

bool emulator_offer(struct guest *guest, GError **error)
{
	const struct qemu_trial *trial = qemu_trial(error);
	const char **missing = guest->missing;

	if (!trial)
		return false;
	guest_set_emulated(guest);
	missing[NEED_EXITS] = "cannot count 'vm-exits': QEMU's emulator has none\n"
			      "They need KVM: 'tprof-vm doctor' says how to get it.";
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

bool emulator_init(struct emulator *qemu, const struct target_ops *ops,
		   const struct target_config *config, GError **error)
{
	const struct qemu_trial *trial = qemu_trial(error);

	qemu->target = (struct target){ ops, .end_fd = -1, .notes = config->notes };
	qemu->gdb_fd = qemu->qmp.fd = qemu->spare.fd = qemu->lost_fd = -1;
	qemu->machine = config->machine;
	child_init(&qemu->child, trial ? trial->program : QEMU_PROGRAM);
	if (!trial || !ram_create(&qemu->ram, config->machine->memory_size, true, error))
		return false;
	qemu->target.ram = ram_reader(&qemu->ram);
	return true;
}

bool emulator_fail(struct emulator *qemu, const char *what, GError **error)
{
	g_autofree char *words = NULL;

	child_stop(&qemu->child);
	words = child_last_words(&qemu->child);
	return fail(error, "QEMU %s: %s", what, words);
}

static bool spawn(struct emulator *qemu, GError **error)
{
	const struct machine *machine = qemu->machine;
	OWNED_FD kernel = -1;
	struct boot_placed placed;

	if (unpacked_place(machine, &qemu->ram, &placed) &&
	    (kernel = loader_make(bytes_of(machine->kernel->file), &placed, error)) < 0)
		return false;
	if (machine->prefault)
		ram_start_populating(&qemu->ram);
	qemu_command_build(qemu, kernel);
	return child_spawn(&qemu->child, NULL, NULL, error);
}

static bool list_vcpus(struct emulator *qemu, const struct target_config *config, GError **error)
{
	g_autoptr(json_object) reply =
		qmp_call(&qemu->qmp, qmp_request("query-cpus-fast", NULL), -1, NULL);
	pid_t *tids = g_new(pid_t, config->machine->cpus);

	g_free(config->vcpus->tids);
	*config->vcpus = (struct target_vcpus){ .count = config->machine->cpus, .tids = tids };
	if (json_get_length(reply, "/return") != config->machine->cpus)
		return emulator_fail(qemu, "does not list its vCPUs", error);
	for (unsigned i = 0; i < config->machine->cpus; i++)
		tids[i] = (pid_t)json_get_number(
			json_object_array_get_idx(json_get(reply, "/return"), i), "/thread-id");
	return true;
}

bool emulator_launch(struct emulator *qemu, const struct target_config *config, GError **error)
{
	if (!spawn(qemu, error))
		return false;
	if (!qmp_greet(&qemu->qmp))
		return emulator_fail(qemu, "did not start", error);
	qemu->gdb = gdb_new(qemu->gdb_fd, qemu->machine->cpus, NULL, NULL);
	return gdb_describe(qemu->gdb, error) && list_vcpus(qemu, config, error) &&
	       stub_watch_end(qemu->gdb_fd, &qemu->target.end_fd, &qemu->lost_fd, error);
}

struct target *emulator_abandon(struct emulator *qemu)
{
	qemu->target.ops->destroy(&qemu->target);
	return NULL;
}

void emulator_set_mode(struct target *target, enum target_mode mode)
{
	if (mode == TARGET_SAMPLE)
		ram_finish_populating(&((struct emulator *)target)->ram);
}

bool emulator_has_ended(const struct emulator *qemu)
{
	return epoll_wait(qemu->target.end_fd, &(struct epoll_event){ 0 }, 1, 0) > 0;
}

enum target_end emulator_end(struct emulator *qemu, bool had_ended, GError **error)
{
	int status = child_stop(&qemu->child);

	if (!had_ended)
		return TARGET_STOPPED;
	if (status == 0)
		return TARGET_OFF_OR_RESET;
	emulator_fail(qemu, "ended", error);
	return TARGET_FAILED;
}

enum target_end emulator_stop(struct target *target, GError **error)
{
	struct emulator *qemu = (struct emulator *)target;

	return emulator_end(qemu, emulator_has_ended(qemu), error);
}

void emulator_destroy(struct target *target)
{
	struct emulator *qemu = (struct emulator *)target;

	child_stop(&qemu->child);
	gdb_free(qemu->gdb);
	fd_close(&qemu->target.end_fd);
	fd_close(&qemu->lost_fd);
	child_clear(&qemu->child);
	qmp_clear(&qemu->qmp);
	qmp_clear(&qemu->spare);
	fd_close(&qemu->gdb_fd);
	fd_close(&qemu->qmp.fd);
	fd_close(&qemu->spare.fd);
	ram_destroy(&qemu->ram);
	g_free(qemu);
}
