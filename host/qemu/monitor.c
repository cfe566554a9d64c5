#include "host/qemu/monitor.h"

#include "base/error.h"
#include "base/file.h"
#include "host/qemu/command.h"
#include "x86/bzimage.h"

/* Where QEMU keeps a disk's discarded changes. It avoids /tmp, which may be in memory. */
static const char *folder_of_changes(void)
{
	return strcmp(file_disk_folder(), "/tmp") == 0 ? "/var/tmp" : file_disk_folder();
}

static bool check_disks(json_object *event, const struct machine *machine, GError **error)
{
	for (guint i = 0; i < machine->disks->len; i++) {
		g_autofree char *id = g_strdup_printf(QEMU_DISK_ID, i);

		if (strcmp(json_get_string(event, "/data/device"), id) == 0)
			return machine_disk_fail(
				&g_array_index(machine->disks, struct machine_disk, i),
				folder_of_changes(),
				strcmp(json_get_string(event, "/data/operation"), "write") == 0,
				json_get_string(event, "/data/reason"), error);
	}
	return true;
}

/* QEMU catches SIGTERM and its like, says which it was, and exits as after a power-off. */
static bool check_shutdown(json_object *event, const struct child *qemu, GError **error)
{
	g_autofree char *words = child_last_words(qemu);

	return g_str_has_prefix(json_get_string(event, "/data/reason"), "guest-") ||
	       fail(error, "QEMU ended: %s", words);
}

static bool fail_stopped(struct qmp *qmp, GError **error)
{
	g_autoptr(json_object) reply = qmp_call(qmp, qmp_request("query-status", NULL), -1, NULL);

	return fail(error, "QEMU has stopped the guest: its state is '%s'\nPlease report this.",
		    json_get_string(reply, "/return/status"));
}

/* After a suspend to RAM, QEMU waits for a key that nobody can press. The reply is ignored. */
static bool wake(const struct qmp *qmp, const struct machine *machine, GError **error)
{
	g_autoptr(json_object) request = qmp_request("system_wakeup", NULL);

	/* QEMU wakes a machine by a reset, in which it loads an ELF kernel over the live one. */
	if (!bzimage_has_magic(bytes_of(machine->kernel->file)))
		return fail(error, "the guest suspended to RAM, and QEMU cannot wake a vmlinux\n"
				   "Give its bzImage as --kernel.");
	qmp_send(qmp, request, -1);
	return true;
}

bool monitor_check(struct target *target, GError **error)
{
	struct emulator *qemu = (struct emulator *)target;

	for (;;) {
		g_autoptr(json_object) event = qmp_receive(&qemu->qmp, false);
		const char *name = json_get_string(event, "/event");

		if (!event)
			return true;
		if (strcmp(name, "BLOCK_IO_ERROR") == 0 &&
		    !check_disks(event, qemu->machine, error))
			return false;
		if (strcmp(name, "SHUTDOWN") == 0 && !check_shutdown(event, &qemu->child, error))
			return false;
		if (strcmp(name, "SUSPEND") == 0 && !wake(&qemu->qmp, qemu->machine, error))
			return false;
		if (strcmp(name, "STOP") == 0 && !qemu->expects_stops)
			return fail_stopped(&qemu->qmp, error);
	}
}

/* Unlike the gdb stub, the monitor does not wait for a vCPU that the plugin has stopped. */
bool monitor_finds_halted(struct target *target)
{
	struct emulator *qemu = (struct emulator *)target;
	g_autoptr(json_object) reply = NULL;
	unsigned halted = 0;

	if (!qemu->spare.input) {
		qmp_init(&qemu->spare, qemu->spare.fd);
		qmp_greet(&qemu->spare);
	}
	reply = qmp_call(
		&qemu->spare,
		qmp_request("human-monitor-command", "command-line", "info registers -a", NULL), -1,
		NULL);
	/* Each vCPU has a line like "RIP=... RFL=00000046 [---Z-P-] CPL=0 ... HLT=1". */
	for (const char *at = json_get_string(reply, "/return"); (at = strstr(at, "FL=")); at++)
		halted += !(g_ascii_strtoull(at + strlen("FL="), NULL, 16) & X86_FLAGS_IF) &&
			  g_strstr_len(at, (gssize)strcspn(at, "\n"), "HLT=1");
	return halted == qemu->machine->cpus;
}
