#include "host/target/tcg/news.h"

#include "base/error.h"
#include "base/file.h"
#include "host/target/tcg/command.h"
#include "x86/bzimage.h"

/* QEMU takes /tmp to be memory, and so too small. */
static const char *folder_of_changes(void)
{
	return strcmp(file_disk_folder(), "/tmp") == 0 ? "/var/tmp" : file_disk_folder();
}

static bool check_disks(json_object *event, const struct machine *machine, GError **error)
{
	for (guint i = 0; i < machine->disks->len; i++) {
		g_autofree char *id = g_strdup_printf(QEMU_DISK_ID, i);

		if (strcmp(info_string(event, "/data/device"), id) == 0)
			return machine_disk_fail(
				&g_array_index(machine->disks, struct machine_disk, i),
				folder_of_changes(),
				strcmp(info_string(event, "/data/operation"), "write") == 0,
				info_string(event, "/data/reason"), error);
	}
	return true;
}

/* QEMU catches SIGTERM and its like, says which it was, and exits as after a power-off. */
static bool check_shutdown(json_object *event, const struct child *qemu, GError **error)
{
	g_autofree char *words = child_last_words(qemu);

	return g_str_has_prefix(info_string(event, "/data/reason"), "guest-") ||
	       fail(error, "QEMU ended: %s", words);
}

static bool fail_stopped(struct qmp *qmp, GError **error)
{
	g_autoptr(json_object) reply = qmp_call(qmp, qmp_request("query-status", NULL), -1, NULL);

	return fail(error, "QEMU has stopped the guest: its state is '%s'\nPlease report this.",
		    info_string(reply, "/return/status"));
}

/* After a suspend to RAM, QEMU waits for a key that nobody can press. The reply is no event. */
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

bool qemu_news_check(struct qmp *qmp, const struct child *qemu, const struct machine *machine,
		     bool we_stop_it, GError **error)
{
	for (;;) {
		g_autoptr(json_object) event = qmp_receive(qmp, false);
		const char *name = info_string(event, "/event");

		if (!event)
			return true;
		if (strcmp(name, "BLOCK_IO_ERROR") == 0 && !check_disks(event, machine, error))
			return false;
		if (strcmp(name, "SHUTDOWN") == 0 && !check_shutdown(event, qemu, error))
			return false;
		if (strcmp(name, "SUSPEND") == 0 && !wake(qmp, machine, error))
			return false;
		if (strcmp(name, "STOP") == 0 && !we_stop_it)
			return fail_stopped(qmp, error);
	}
}
