#include "host/cli/record_options.h"

#include <fcntl.h>
#include <sys/stat.h>

#include "host/record/output.h"
#include "host/target/event.h"
#include "symbols/file.h"
#include "vmm/vm.h"
#include "x86/error.h"

/* Returns where the next option goes. */
static GOptionEntry *describe_attaching(struct record_options *o)
{
	const GOptionEntry entries[] = {
		OPTION_TEXT("attach", 0, &o->attach.domain, "DOMAIN",
			    "A running libvirt domain by name, UUID or id; or qmp:PATH"),
		OPTION_TEXT("connect", 0, &o->attach.uri, "URI",
			    "Where libvirt is, such as qemu:///system"),
		OPTION_FLAG("no-stacks", 0, &o->attach.no_stacks,
			    "Never pause the domain: sample addresses with perf events"),
		OPTION_TEXT("max-pause", 0, &o->given.max_pause, "PERCENT",
			    "Lower the rate to pause the domain less than this (default 2)"),
		OPTION_FLAG("qemu-agent", 0, &o->attach.qemu_agent,
			    "Read the domain's /proc/kallsyms through qemu-guest-agent"),
		OPTION_TEXT("agent-socket", 0, &o->attach.agent_socket, "PATH",
			    "The socket of the serial port on which tprof-agent talks"),
	};

	return mempcpy(o->entries, entries, sizeof(entries));
}

static void describe(struct record_options *o)
{
	struct launch_options *launch = &o->launch;
	const GOptionEntry entries[] = {
		OPTION_TEXT("kernel", 'k', &o->kernel, "IMAGE",
			    "A bzImage, a vmlinux, a build tree or a kernel .deb"),
		OPTION_LIST("event", 'e', &o->events, "NAME",
			    "What to sample by; may repeat (default cycles)"),
		OPTION_LIST("probe", 0, &o->probes, "GLOB",
			    "Count the calls of these functions; may repeat"),
		OPTION_TEXT("mode", 0, &o->given.mode, "NAME",
			    "As kernprof's: pc, callgraph, annotated, sched, count or backtrace"),
		OPTION_TEXT("freq", 'F', &o->given.hz, "HZ",
			    "Samples a second on each vCPU (default 997)"),
		OPTION_TEXT("period", 'c', &o->given.period, "N", "A sample every N events"),
		OPTION_TEXT("output", 'o', &o->output, "FILE",
			    "The recording (default " DEFAULT_RECORDING ")"),
		OPTION_TEXT("accel", 0, &o->given.accel, "NAME",
			    "auto, kvm or tcg; auto takes KVM if it runs guests"),
		OPTION_FLAG("strict", 0, &o->strict,
			    "Fail rather than fall back to the emulator or the timer"),
		OPTION_FLAG("boot", 0, &o->boot, "Profile the boot as well as COMMAND"),
		OPTION_FLAG("stopped", 0, &o->stopped,
			    "Take no samples until 'tprof-vm control start'"),
		OPTION_TEXT("duration", 0, &o->given.duration, "SECONDS",
			    "Stop, as a success, that long after sampling starts"),
		OPTION_TEXT("timeout", 0, &o->given.timeout, "SECONDS",
			    "Stop, as a hang, that long after launch"),
		OPTION_TEXT("cpus", 0, &o->given.cpus, "N", "The number of vCPUs (default 1)"),
		OPTION_TEXT("memory", 'm', &o->given.memory, "SIZE", "Guest memory (default 512M)"),
		OPTION_LIST("append", 0, &launch->append, "ARGS",
			    "Add to the kernel's command line"),
		OPTION_TEXT("initrd", 0, &launch->initrd, "FILE",
			    "Boot this, not the built-in initramfs"),
		OPTION_LIST("disk", 0, &launch->disks, "FILE",
			    "A raw disk image; changes are thrown away"),
		OPTION_FLAG("keep-disk-changes", 0, &o->given.keep_disk_changes,
			    "Write to the disk images"),
		OPTION_LIST("copy", 0, &launch->copies, "PATH",
			    "Copy a file or folder to the guest's working directory"),
		OPTION_LIST("share", 0, &launch->shares, "DIR",
			    "Let the guest read and write DIR, at the same path"),
		OPTION_FLAG("host-root", 0, &o->given.host_root,
			    "Run in the host's files; changes are thrown away"),
		OPTION_FLAG("shell", 0, &o->given.shell, "Run COMMAND, or a shell, on a terminal"),
		OPTION_LIST("modules", 0, &launch->modules, "DIR",
			    "Where the guest's modprobe finds modules"),
		OPTION_TEXT("vmlinux", 0, &o->vmlinux, "FILE",
			    "The kernel with debug data, or its -dbg package"),
		OPTION_TEXT("map", 0, &o->map, "FILE", "A System.map, or a copy of /proc/kallsyms"),
		OPTION_FLAG("agent", 0, &o->given.agent,
			    "Let an agent in the guest supply what the host cannot find"),
		OPTION_TEXT("console", 0, &o->console, "FILE",
			    "Write the guest's kernel log to FILE"),
		OPTION_FLAG("no-profile", 0, &o->no_profile,
			    "Only run the guest: take no samples, write no recording"),
		OPTION_FLAG("quiet", 'q', &o->quiet, "Print no progress and no table of functions"),
	};

	memcpy(describe_attaching(o), entries, sizeof(entries));
}

static const char *const for_sampling[] = { "mode",	 "freq",       "period",       "no-profile",
					    "max-pause", "qemu-agent", "agent-socket", NULL };

static void describe_for_counting(struct record_options *options)
{
	for (GOptionEntry *entry = options->entries; entry->long_name; entry++) {
		if (g_strv_contains(for_sampling, entry->long_name) ||
		    entry->arg_data == &options->attach.no_stacks)
			entry->flags |= G_OPTION_FLAG_HIDDEN;
		else if (entry->arg_data == &options->events)
			entry->description =
				"What to count, with :u or :k for one mode; may repeat";
		else if (entry->arg_data == &options->output)
			entry->description = "Write the counts to FILE";
	}
}

static bool parse_accel(struct record_options *options, GError **error)
{
	static const char *const names[] = { "auto", "kvm", "tcg" };

	for (options->accel = ACCEL_AUTO; options->accel <= ACCEL_TCG; options->accel++)
		if (g_ascii_strcasecmp(options->given.accel ?: "auto", names[options->accel]) == 0)
			return true;
	return fail(error, "unknown accelerator '%s'\nUse auto, kvm or tcg.", options->given.accel);
}

#define DEFAULT_MAX_PAUSE_PERCENT 2

static bool parse_max_pause(struct record_options *options, GError **error)
{
	options->attach.max_pause = options->given.hz ? 0 : DEFAULT_MAX_PAUSE_PERCENT / 100.0;
	return cli_parse_percent("--max-pause", options->given.max_pause, 100,
				 &options->attach.max_pause, error);
}

static bool parse_values(struct record_options *options, GError **error)
{
	uint64_t cpus = 1;

	if (!parse_accel(options, error) || !parse_max_pause(options, error) ||
	    !cli_parse_number("--freq", options->given.hz, 1, EVENT_MAX_HZ, &options->hz, error) ||
	    !cli_parse_number("--period", options->given.period, 1, INT64_MAX, &options->period,
			      error) ||
	    !cli_parse_number("--cpus", options->given.cpus, 1, VM_MAX_CPUS, &cpus, error) ||
	    !cli_parse_seconds("--duration", options->given.duration, &options->duration_ns,
			       error) ||
	    !cli_parse_seconds("--timeout", options->given.timeout, &options->timeout_ns, error) ||
	    !cli_parse_size("--memory", options->given.memory, &options->launch.memory_size, error))
		return false;
	options->launch.cpus = (unsigned)cpus;
	return true;
}

static const struct mode {
	const char *name;
	const char *event; /* in place of the default one */
	bool counts_calls;
	bool leaves_only;
} modes[] = {
	{ "backtrace", "cycles", false, false },  { "pc", "cycles", false, true },
	{ "callgraph", "cycles", true, true },	  { "annotated", "cycles", true, false },
	{ "sched", EVENT_OFF_CPU, false, false }, { "count", EVENT_CALLS, true, false },
};

static void add_event(struct record_options *options, const char *name)
{
	guint count = options->events ? g_strv_length(options->events) : 0;

	if (count && g_strv_contains((const char *const *)options->events, name))
		return;
	options->events = g_renew(char *, options->events, count + 2);
	options->events[count] = g_strdup(name);
	options->events[count + 1] = NULL;
}

static bool apply_mode(struct record_options *options, GError **error)
{
	const struct mode *mode = modes;

	while (g_ascii_strcasecmp(options->given.mode ?: modes->name, mode->name) != 0)
		if (++mode == modes + G_N_ELEMENTS(modes))
			return fail(error,
				    "unknown mode '%s'\nUse pc, callgraph, annotated, sched, count "
				    "or backtrace.",
				    options->given.mode);
	options->leaves_only = mode->leaves_only;
	if (options->counting)
		options->events = options->events ?: g_new0(char *, 1);
	else if (!options->events || strcmp(mode->event, modes->event) != 0)
		add_event(options, mode->event);
	/*
	 * Every function, as kernprof counts them, would leave a guest no time between two ticks.
	 */
	if (mode->counts_calls && !options->probes)
		options->probes = g_strdupv((char *[]){ "__x64_sys_*", NULL });
	if (options->probes)
		add_event(options, EVENT_CALLS);
	return options->probes ||
	       !g_strv_contains((const char *const *)options->events, EVENT_CALLS) ||
	       fail(error, "the event '" EVENT_CALLS "' needs --probe");
}

/*
 * As for perf, "a,b" is two events. As for NetBSD's tprof, "a,=N" sets a's period, and "a,N" says
 * how rare it is, which we need not be told: the host kernel adjusts the period to the rate.
 */
static bool split_events(struct record_options *options, GError **error)
{
	g_autofree char *joined = options->events ? g_strjoinv(",", options->events) : NULL;
	g_auto(GStrv) words = joined ? g_strsplit(*joined ? joined : ",", ",", -1) : NULL;
	g_autoptr(GStrvBuilder) names = g_strv_builder_new();
	size_t count = 0;

	if (!words)
		return true;

	for (char **word = words; *word; word++) {
		if (count && **word == '=') {
			if (!cli_parse_number(
				    "the period", *word + 1, 1, INT64_MAX,
				    &options->event_periods[MIN(count, FORMAT_MAX_EVENTS) - 1],
				    error))
				return false;
		} else if (!count || !**word || (*word)[strspn(*word, "0123456789.")]) {
			g_strv_builder_add(names, *word);
			count++;
		}
	}
	g_strfreev(options->events);
	options->events = g_strv_builder_end(names);
	return true;
}

static void fill_in(struct record_options *options, const struct cli_command *called,
		    char **command)
{
	struct launch_options *launch = &options->launch;

	if (options->counting) {
		options->counts_output = g_steal_pointer(&options->output);
		options->attach.only_threads = options->attach.domain;
		options->attach.no_stacks |= options->attach.only_threads;
		memset(options->event_periods, 0, sizeof(options->event_periods));
	}
	options->given.output = options->output;
	options->output =
		options->output ?:
			g_strdup(called == &cli_monitor ? MONITOR_OUTPUT : DEFAULT_RECORDING);
	launch->host_root = options->given.host_root;
	launch->keep_disk_changes = options->given.keep_disk_changes;
	launch->terminal = options->given.shell;
	launch->agent =
		(options->given.agent || options->attach.agent_socket) && !options->no_profile;
	launch->verbose_console = options->console;
	if (*command && options->attach.domain && called != &cli_record)
		options->host_command = g_strdupv(command);
	else if (*command)
		launch->command = g_strdupv(command);
	else if (options->given.shell)
		launch->command = g_strdupv((char *[]){ "sh", "-i", NULL });
}

static bool is_same_file(const char *a, const char *b)
{
	g_autofree char *full_a = a ? g_canonicalize_filename(a, NULL) : NULL;
	g_autofree char *full_b = b ? g_canonicalize_filename(b, NULL) : NULL;
	struct stat first, second;

	if (!a || !b)
		return false;
	if (stat(a, &first) < 0 || stat(b, &second) < 0)
		return strcmp(full_a, full_b) == 0;
	return first.st_dev == second.st_dev && first.st_ino == second.st_ino;
}

static bool check_outputs(const struct record_options *options, GError **error)
{
	const char *inputs[] = { options->kernel, options->vmlinux, options->map,
				 options->launch.initrd };
	const char *outputs[] = { options->counting   ? options->counts_output :
				  options->no_profile ? NULL :
							options->output,
				  options->console };

	if (is_same_file(outputs[0], outputs[1]))
		return fail(error, "--console and -o name the same file");
	for (size_t i = 0; i < G_N_ELEMENTS(outputs); i++) {
		bool clash = false;

		for (size_t j = 0; j < G_N_ELEMENTS(inputs); j++)
			clash |= is_same_file(outputs[i], inputs[j]);
		for (char **disk = options->launch.disks; disk && *disk; disk++)
			clash |= is_same_file(outputs[i], *disk);
		if (clash)
			return fail(error,
				    "'%s' is both an input and an output\nName another output.",
				    outputs[i]);
	}
	return options->no_profile || options->counting || output_check(options->output, error);
}

/* The first of the options called @names that was given, or NULL. */
static const char *first_given(const struct record_options *options, const char *const *names)
{
	for (const GOptionEntry *entry = options->entries; entry->long_name; entry++)
		if (g_strv_contains(names, entry->long_name) && cli_was_given(entry))
			return entry->long_name;
	return NULL;
}

static bool check_guest(const struct record_options *options, GError **error)
{
	static const char *const for_boots[] = { "kernel",     "accel",	  "boot",
						 "cpus",       "memory",  "append",
						 "initrd",     "disk",	  "keep-disk-changes",
						 "copy",       "share",	  "host-root",
						 "shell",      "modules", "console",
						 "no-profile", NULL };
	static const char *const for_domains[] = { "connect",	 "no-stacks",	 "max-pause",
						   "qemu-agent", "agent-socket", NULL };
	const struct attach_options *attach = &options->attach;
	const char *stray = first_given(options, attach->domain ? for_boots : for_domains);

	if (!options->kernel && !attach->domain)
		return fail(error,
			    "%s needs a kernel to boot, or a domain to attach to\n"
			    "For example: tprof-vm --kernel /boot/vmlinuz-$(uname -r)",
			    options->counting ? "count" : "record");
	if (stray && attach->domain)
		return fail(error, "--%s is for a guest that tprof-vm boots, not for --attach",
			    stray);
	if (stray)
		return fail(error, "--%s needs --attach", stray);
	if (!attach->domain)
		return true;
	if (options->launch.command)
		return fail(error, "--attach runs no COMMAND in the domain\nEnd the run with "
				   "--duration, Ctrl-C or 'tprof-vm control end'.");
	if (options->given.agent && !attach->agent_socket)
		return fail(error, "with --attach, --agent-socket says where the agent is");
	if (attach->qemu_agent && options->map)
		return fail(error, "--qemu-agent and --map both give the symbols\nLeave one out.");
	if (attach->uri && g_str_has_prefix(attach->domain, "qmp:"))
		return fail(error, "--connect is for libvirt, which qmp:PATH goes around");
	return true;
}

static bool check_together(const struct record_options *options, GError **error)
{
	const struct launch_options *launch = &options->launch;

	if (options->counting && first_given(options, for_sampling))
		return fail(error, "--%s is about samples, and count takes none\nLeave it out.",
			    first_given(options, for_sampling));
	if (options->counting && options->stopped && !options->counts_output)
		return fail(error,
			    "--stopped needs -o FILE, by which 'tprof-vm control' finds the run");
	if (!check_guest(options, error))
		return false;
	if (options->hz && options->period)
		return fail(error, "--freq and --period both set the rate\nGive one of them.");
	if (launch->command && launch->initrd)
		return fail(
			error,
			"a COMMAND runs in the built-in initramfs, which --initrd replaces\n"
			"Leave one of them out; --copy and --host-root bring files to a COMMAND.");
	if (!launch->command && (launch->copies || launch->shares || launch->host_root))
		return fail(error, "--copy, --share and --host-root are for a COMMAND\nGive one "
				   "after '--', or use --shell.");
	if (launch->keep_disk_changes && !launch->disks)
		return fail(error, "--keep-disk-changes needs a --disk");
	return event_check_names(options->events, error) && check_outputs(options, error);
}

struct record_options *record_options_parse(const struct cli_command *command,
					    const GOptionEntry *more, char ***arguments,
					    GError **error)
{
	OWNED(record_options) options = g_new0(struct record_options, 1);

	options->live_fd = -1;
	options->counting = command == &cli_count;
	describe(options);
	if (options->counting)
		describe_for_counting(options);
	if (!cli_parse(command, options->entries, more, arguments, error) ||
	    !parse_values(options, error) || !split_events(options, error) ||
	    !apply_mode(options, error))
		return NULL;
	fill_in(options, command, *arguments);
	return check_together(options, error) ? g_steal_pointer(&options) : NULL;
}

/* A long run outgrows memory, so a disk is preferred; /tmp is often not one. */
bool record_options_go_nameless(struct record_options *options, GError **error)
{
	int fd = open(g_getenv("TMPDIR") ?: "/var/tmp", O_TMPFILE | O_RDWR | O_CLOEXEC, 0600);

	if (fd < 0)
		fd = file_in_memory("recording", (struct bytes){ 0 }, error);
	options->live_fd = fd;
	g_snprintf(options->live_path, sizeof(options->live_path), "/proc/self/fd/%d", fd);
	return fd >= 0;
}

void record_options_free(struct record_options *options)
{
	fd_close(&options->live_fd);
	g_free(options->counts_output);
	cli_free_options(options->entries);
	g_strfreev(options->launch.command);
	g_strfreev(options->host_command);
	g_free(options);
}
