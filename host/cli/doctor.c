#include <inttypes.h>

#include "base/clock.h"
#include "host/cli/cli.h"
#include "host/event/event.h"
#include "host/event/rate.h"
#include "host/launch/program.h"
#include "host/launch/virtiofsd.h"
#include "host/qemu/trial.h"
#include "host/verify/verify.h"
#include "vmm/probe.h"

/* @text is what was found, or the cause and then the fix. */
static void add_lines(GString *out, const char *word, const char *topic, const char *text)
{
	g_auto(GStrv) lines = g_strsplit(text, "\n", -1);

	g_string_append_printf(out, "%-4s %-16s %s\n", word, topic, lines[0]);
	for (char **line = lines + 1; *line; line++)
		g_string_append_printf(out, "%21s %s\n", "", *line);
}

static bool add_row(GString *out, const char *topic, bool good, const char *text)
{
	add_lines(out, good ? "ok" : "no", topic, text);
	return good;
}

static void add_rate(GString *out, uint64_t exit_ns)
{
	const struct sample_cost cost = { SAMPLE_EXIT_TO_VMM, exit_ns,
					  rate_read_vmscape(RATE_VULNERABILITIES) };
	g_autoptr(GPtrArray) notes = g_ptr_array_new_with_free_func(g_free);
	g_autofree char *rate = g_strdup_printf("%" PRIu64 " Hz", rate_default_hz(cost));

	rate_note(cost, notes);
	add_lines(out, "-", "VMSCAPE", cost.vmscape ?: "unknown to the host's kernel");
	add_lines(out, "-", "default rate", notes->len ? notes->pdata[0] : rate);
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
	add_row(out, "KVM", true, found);
	add_rate(out, probe.exit_ns);
	return true;
}

static bool check_program(GString *out, const char *topic, char *(*find)(GError **error))
{
	g_autoptr(GError) error = NULL;
	g_autofree char *path = find(&error);

	return add_row(out, topic, path, path ?: error->message);
}

/* Returns how a profile under the emulator is made, or NULL. */
static const char *check_qemu(GString *out)
{
	g_autoptr(GError) error = NULL;
	const struct qemu_trial *trial = qemu_trial(&error);

	if (!add_row(out, "QEMU", trial, trial ? trial->program : error->message))
		return NULL;
	if (!add_row(out, "plugin", !trial->unsupported,
		     trial->unsupported ?: "loads, and reads registers"))
		return "the timer";
	if (!add_row(out, "model", trial->found.icount,
		     !trial->found.icount   ? "the plugin does not know this QEMU's clock" :
		     trial->found.can_yield ? "runs, and keeps the guest's clock" :
					      "runs, on one vCPU"))
		return "the timer";
	return "the model's cycles";
}

static bool check_event(GString *out, const char *topic, const char *name, bool kvm)
{
	g_autofree char *unsupported = event_unsupported_reason(name);

	return add_row(out, topic, kvm && !unsupported,
		       unsupported ?:
			       kvm ? "can be counted" :
				     "needs KVM");
}

struct findings {
	GString *out;
	unsigned wrong;
};

static void add_finding(void *context, const char *topic, enum check_outcome outcome,
			const char *text)
{
	static const char *const words[] = {
		[CHECK_RIGHT] = "ok", [CHECK_WRONG] = "BAD", [CHECK_NOT_JUDGED] = "-"
	};
	struct findings *findings = context;

	findings->wrong += outcome == CHECK_WRONG;
	add_lines(findings->out, words[outcome], topic, text);
}

static bool verify(const char *kernel, int *exit_code, GError **error)
{
	g_autoptr(GString) out = g_string_new("\n");
	struct findings findings = { .out = out };

	if (!verify_host(kernel, &(struct verification){ add_finding, &findings }, error))
		return false;
	g_string_append(out, findings.wrong ? "\nDo not trust profiles from this host. Please "
					      "report this, with all of the above.\n" :
					      "\nEvery result was right.\n");
	if (!cli_write(out, NULL, error))
		return false;
	*exit_code = findings.wrong ? EXIT_REGRESSION : EXIT_SUCCESS;
	return true;
}

static bool run(struct cli_call *call, GError **error)
{
	char *kernel = NULL;
	gboolean verifies = false;
	OWNED_OPTIONS entries[] = {
		OPTION_FLAG("verify", 0, &verifies,
			    "Also profile known work, and say which results were right"),
		OPTION_TEXT("kernel", 'k', &kernel, "IMAGE", "The kernel for --verify to boot"),
		G_OPTION_ENTRY_NULL,
	};
	g_autoptr(GString) out = g_string_new(NULL);
	const char *qemu;
	bool kvm, cycles;

	if (!cli_parse(call, entries, NULL, error))
		return false;
	if (!verifies != !kernel)
		return fail(error, "--verify and --kernel go together\n"
				   "For example: tprof-vm doctor --verify --kernel bzImage");
	kvm = check_kvm(out);
	cycles = check_event(out, "hardware events", "cycles", kvm);
	check_event(out, "cpu-clock", "cpu-clock", kvm);
	qemu = check_qemu(out);
	check_program(out, "BusyBox", program_find_busybox);
	check_program(out, "virtiofsd", virtiofsd_try);
	if (kvm || qemu)
		g_string_append_printf(out, "\nHere a profile is made on %s, by %s.\n",
				       kvm ? "KVM" : "QEMU's emulator",
				       !kvm   ? qemu :
				       cycles ? "counting cycles" :
						"the timer");
	return cli_write(out, NULL, error) &&
	       (kvm || qemu || fail(error, "this host cannot run a guest: it needs KVM or QEMU")) &&
	       (!verifies || verify(kernel, &call->exit_code, error));
}

const struct cli_command cli_doctor = { "doctor", "[--verify --kernel IMAGE]",
					"Say what this host can do, and how to fix what it cannot",
					run };
