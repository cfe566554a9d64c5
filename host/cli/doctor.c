#include <inttypes.h>

#include "host/cli/cli.h"
#include "host/launch/program.h"
#include "host/launch/virtiofsd.h"
#include "host/profile/clock.h"
#include "host/target/target.h"
#include "vmm/probe.h"
#include "x86/error.h"

/* @text is what was found, or the cause and then the fix. */
static bool add_row(GString *out, const char *subject, bool good, const char *text)
{
	g_auto(GStrv) lines = g_strsplit(text, "\n", -1);

	g_string_append_printf(out, "%-4s %-16s %s\n", good ? "ok" : "no", subject, lines[0]);
	for (char **line = lines + 1; *line; line++)
		g_string_append_printf(out, "%21s %s\n", "", *line);
	return good;
}

static bool check_kvm(GString *out)
{
	g_autoptr(GError) error = NULL;
	g_autofree char *found = NULL;
	struct probe_result probe;

	if (!probe_kvm(&probe, &error))
		return add_row(out, "KVM", false, error->message);
	found = g_strdup_printf("runs guests; an exit takes %" PRIu64
				" µs; the guest gets %s virtual PMU",
				probe.exit_ns / NS_PER_US, probe.has_pmu ? "a" : "no");
	return add_row(out, "KVM", true, found);
}

static bool check_program(GString *out, const char *subject, char *(*find)(GError **error))
{
	g_autoptr(GError) error = NULL;
	g_autofree char *path = find(&error);

	return add_row(out, subject, path, path ?: error->message);
}

static bool check_event(GString *out, const char *subject, const char *name, bool kvm)
{
	g_autofree char *obstacle = event_obstacle(name);

	return add_row(out, subject, kvm && !obstacle,
		       obstacle	   ?:
			       kvm ? "can be counted" :
				     "needs KVM");
}

static int run(const struct cli_command *command, char ***arguments)
{
	const GOptionEntry entries[] = { G_OPTION_ENTRY_NULL };
	g_autoptr(GString) out = g_string_new(NULL);
	g_autoptr(GError) error = NULL;
	bool kvm, qemu, cycles;

	if (!cli_parse(command, entries, NULL, arguments, &error))
		return cli_finish(error);
	kvm = check_kvm(out);
	cycles = check_event(out, "hardware events", "cycles", kvm);
	check_event(out, "cpu-clock", "cpu-clock", kvm);
	qemu = check_program(out, "QEMU", target_qemu_find);
	check_program(out, "BusyBox", program_find_busybox);
	check_program(out, "virtiofsd", virtiofsd_find);
	if (kvm || qemu)
		g_string_append_printf(out, "\nHere a profile is made on %s, by %s.\n",
				       kvm ? "KVM" :
					     "QEMU's emulator, whose times are not a real CPU's",
				       cycles ? "counting cycles" : "the timer");
	if (cli_write(out, NULL, &error) && !kvm && !qemu)
		(void)fail(&error, "this host cannot run a guest: it needs KVM or QEMU");
	return cli_finish(error);
}

const struct cli_command cli_doctor = { "doctor", "",
					"Say what this host can do, and how to fix what it cannot",
					run };
