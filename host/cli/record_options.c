#include "host/cli/record_options.h"

#include <float.h>

#include "base/number.h"
#include "host/event/names.h"
#include "vmm/vm.h"

static void describe_machine(struct record_options *o, GOptionEntry *next)
{
	struct launch_options *launch = &o->run.launch;
	const GOptionEntry entries[] = {
		OPTION_TEXT("cpus", 0, &o->given.cpus, "N", "The number of vCPUs (default 1)"),
		OPTION_TEXT("cpu", 0, &launch->cpu_model, "MODEL",
			    "Use the emulator, with a CPU of 'qemu-system-x86_64 -cpu help'"),
		OPTION_TEXT("memory", 'm', &o->given.memory, "SIZE", "Guest memory (default 512M)"),
		OPTION_TEXT("layout", 0, &o->given.layout, "N",
			    "Have the guest's memory and chances fall in another way (default 1)"),
		OPTION_LIST("append", 0, &launch->append, "ARGS",
			    "Add to the kernel's command line"),
		OPTION_TEXT("initrd", 0, &launch->initrd, "FILE",
			    "Boot this, not the built-in initramfs"),
		OPTION_LIST("disk", 0, &launch->disks, "FILE",
			    "A raw or qcow2 disk image; changes are thrown away"),
		OPTION_TEXT("disk-format", 0, &launch->images.format, "NAME",
			    "raw or qcow2 (default qcow2 for *.qcow2, else raw)"),
		OPTION_TEXT("backing-dir", 0, &launch->images.backing_folder, "DIR",
			    "Let a qcow2 image have backing files in DIR"),
		OPTION_FLAG("keep-disk-changes", 0, &o->given.keep_disk_changes,
			    "Write to the disk images"),
		OPTION_TEXT("net", 0, &launch->network.mode, "NAME",
			    "Give the guest a network: user, or user,host-loopback"),
		OPTION_LIST("forward", 0, &launch->network.forwards, "HOSTPORT:GUESTPORT",
			    "Lead a TCP port of the host's loopback to the guest"),
		OPTION_LIST("copy", 0, &launch->copies, "PATH",
			    "Copy a file or folder to the guest's working directory"),
		OPTION_LIST("share", 0, &launch->shares, "DIR",
			    "Let the guest read and write DIR, at the same path"),
		OPTION_FLAG("host-root", 0, &o->given.host_root,
			    "Run in the host's files; changes are thrown away"),
		OPTION_FLAG("shell", 0, &o->given.shell, "Run COMMAND, or a shell, on a terminal"),
		OPTION_LIST("modules", 0, &launch->modules, "DIR",
			    "Where the guest's modprobe finds modules"),
	};

	memcpy(next, entries, sizeof(entries));
}

static void describe(struct record_options *o, char all_cpus_letter)
{
	const GOptionEntry entries[] = {
		OPTION_TEXT("attach", 0, &o->run.attach.domain, "DOMAIN",
			    "A running libvirt domain by name, UUID or id; qmp:PATH; or pid:PID"),
		OPTION_TEXT("connect", 0, &o->run.attach.uri, "URI",
			    "Where libvirt is, such as qemu:///system"),
		OPTION_FLAG("pause-vm", 0, &o->run.attach.pause_vm,
			    "Stop a whole KVM guest for each sample, through the gdb stub"),
		OPTION_FLAG("no-stacks", 0, &o->run.attach.no_stacks,
			    "Never hold a vCPU: sample addresses with perf events"),
		OPTION_TEXT("max-pause", 0, &o->given.max_pause, "PERCENT",
			    "Lower the rate to hold a vCPU for less of the time than this"),
		OPTION_TEXT("switch-output", 0, &o->given.switch_output, "SECONDS",
			    "End the recording this often, as FILE.TIME, and begin another"),
		OPTION_FLAG("qemu-agent", 0, &o->run.attach.qemu_agent,
			    "Read the domain's /proc/kallsyms through qemu-guest-agent"),
		OPTION_TEXT("agent-socket", 0, &o->run.attach.agent_socket, "PATH",
			    "The socket of the serial port on which tprof-agent talks"),
		OPTION_TEXT("kernel", 'k', &o->run.kernel, "IMAGE",
			    "A bzImage, a vmlinux, a unified image, a build tree or a package"),
		OPTION_LIST("event", 'e', &o->run.events, "NAME",
			    "What to sample by; may repeat (default cycles)"),
		OPTION_LIST("probe", 0, &o->run.probes, "GLOB",
			    "Count the calls of these functions; may repeat"),
		OPTION_TEXT("filter", 0, &o->run.filter, "EXPR",
			    "Keep only the hits whose fields pass, as in ftrace"),
		OPTION_LIST("latency", 0, &o->run.latency, "GLOB",
			    "Time each call of these functions; may repeat"),
		OPTION_LIST("graph", 0, &o->run.graph, "FUNCTION",
			    "Record the timed tree of calls below each call of it"),
		OPTION_TEXT("mode", 0, &o->given.mode, "NAME",
			    "As kernprof's: pc, callgraph, annotated, sched, count or backtrace"),
		OPTION_TEXT("freq", 'F', &o->given.hz, "HZ",
			    "Samples a second on each vCPU (default 997 or 199)"),
		OPTION_TEXT("period", 'c', &o->given.period, "N", "A sample every N events"),
		OPTION_TEXT("output", 'o', &o->output, "FILE",
			    "The recording (default " DEFAULT_RECORDING ")"),
		OPTION_TEXT("accel", 0, &o->given.accel, "NAME",
			    "auto, kvm or tcg; auto takes KVM if it runs guests"),
		OPTION_FLAG("strict", 0, &o->run.strict,
			    "Fail rather than fall back to the emulator or the timer"),
		OPTION_FLAG("host-stacks", 0, &o->run.host_stacks,
			    "Show a vCPU's time in the host, with the host kernel's frames"),
		OPTION_FLAG("boot", 0, &o->run.boot, "Profile the boot as well as COMMAND"),
		OPTION_FLAG("stopped", 0, &o->run.stopped,
			    "Take no samples until 'tprof-vm control start'"),
		OPTION_TEXT("duration", 0, &o->given.duration, "SECONDS",
			    "Stop, as a success, that long after sampling starts"),
		OPTION_TEXT("timeout", 0, &o->given.timeout, "SECONDS",
			    "Stop, as a hang, that long after launch"),
		OPTION_TEXT("vmlinux", 0, &o->run.vmlinux, "FILE",
			    "The kernel with debug data, or its -dbg package"),
		OPTION_LIST("debug", 0, &o->run.debug, "PATH",
			    "The guest's programs, or their debug data: a file or a folder"),
		OPTION_TEXT("map", 0, &o->run.map, "FILE",
			    "A System.map, or a copy of /proc/kallsyms"),
		OPTION_FLAG("agent", 0, &o->given.agent,
			    "Let an agent in the guest supply what the host cannot find"),
		OPTION_TEXT("console", 0, &o->run.console, "FILE",
			    "Write the guest's kernel log to FILE"),
		OPTION_FLAG("no-profile", 0, &o->run.no_profile,
			    "Only run the guest: take no samples, write no recording"),
		OPTION_FLAG("quiet", 'q', &o->quiet, "Print no progress and no table of functions"),
		OPTION_HABIT("call-graphs", 'g', &o->given.as_always),
		OPTION_HABIT("all-cpus", all_cpus_letter, &o->given.as_always),
	};

	describe_machine(o, mempcpy(o->entries, entries, sizeof(entries)));
}

static const char *const for_sampling[] = {
	"mode",	      "freq",	      "period",	     "no-profile",    "max-pause", "pause-vm",
	"qemu-agent", "agent-socket", "host-stacks", "switch-output", "latency",   "graph",
	NULL
};

static void describe_for_counting(struct record_options *options)
{
	for (GOptionEntry *entry = options->entries; entry->long_name; entry++) {
		if (g_strv_contains(for_sampling, entry->long_name) ||
		    entry->arg_data == &options->run.attach.no_stacks)
			entry->flags |= G_OPTION_FLAG_HIDDEN;
		else if (entry->arg_data == &options->run.events)
			entry->description =
				"What to count, with :u or :k for one mode; may repeat";
		else if (entry->arg_data == &options->output)
			entry->description = "Write the counts to FILE";
	}
}

static bool parse_accel(struct record_options *options, GError **error)
{
	static const char *const names[] = { "auto", "kvm", "tcg" };

	for (options->run.accel = ACCEL_AUTO; options->run.accel <= ACCEL_TCG; options->run.accel++)
		if (g_ascii_strcasecmp(options->given.accel ?: "auto", names[options->run.accel]) ==
		    0)
			return true;
	return fail(error, "unknown accelerator '%s'\nUse auto, kvm or tcg.", options->given.accel);
}

#define DEFAULT_MAX_PAUSE_PERCENT 2
#define MIN_SWITCH_MS 1000

static bool parse_values(struct record_options *options, GError **error)
{
	struct attach_options *attach = &options->run.attach;
	uint64_t cpus = 1, layout = 1;

	attach->max_pause = options->given.hz ? 0 : DEFAULT_MAX_PAUSE_PERCENT / 100.0;
	attach->max_pause_given = options->given.max_pause;
	if (!parse_accel(options, error) ||
	    !cli_parse_share("--max-pause", options->given.max_pause, 100, &attach->max_pause,
			     error) ||
	    !cli_parse_interval("--switch-output", options->given.switch_output, MIN_SWITCH_MS,
				&options->run.switch_ns, error) ||
	    !cli_parse_number("--freq", options->given.hz, 1, EVENT_MAX_HZ, &options->run.hz,
			      error) ||
	    !cli_parse_number("--period", options->given.period, 1, INT64_MAX, &options->run.period,
			      error) ||
	    !cli_parse_number("--cpus", options->given.cpus, 1, VM_MAX_CPUS, &cpus, error) ||
	    !cli_parse_number("--layout", options->given.layout, 1, INT32_MAX, &layout, error) ||
	    !cli_parse_seconds("--duration", options->given.duration, &options->run.duration_ns,
			       error) ||
	    !cli_parse_seconds("--timeout", options->given.timeout, &options->run.timeout_ns,
			       error) ||
	    !cli_parse_size("--memory", options->given.memory, &options->run.launch.memory_size,
			    error))
		return false;
	options->run.launch.cpus = (unsigned)cpus;
	options->run.launch.layout = (unsigned)layout - 1;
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
	guint count = options->run.events ? g_strv_length(options->run.events) : 0;

	if (count && g_strv_contains((const char *const *)options->run.events, name))
		return;
	options->run.events = g_renew(char *, options->run.events, count + 2);
	options->run.events[count] = g_strdup(name);
	options->run.events[count + 1] = NULL;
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
	options->run.leaves_only = mode->leaves_only;
	if (options->run.counting)
		options->run.events = options->run.events ?: g_new0(char *, 1);
	else if (!options->run.events || strcmp(mode->event, modes->event) != 0)
		add_event(options, mode->event);
	/* kernprof counts every function, but so many probes would leave the guest no time. */
	if (mode->counts_calls && !options->run.probes)
		options->run.probes = g_strdupv((char *[]){ "__x64_sys_*", NULL });
	if (options->run.probes)
		add_event(options, EVENT_CALLS);
	return options->run.probes ||
	       !g_strv_contains((const char *const *)options->run.events, EVENT_CALLS) ||
	       fail(error, "the event '" EVENT_CALLS "' needs --probe");
}

/* The event has the name of its option. */
static bool apply_timed(struct record_options *options, const char *event, char **globs,
			GError **error)
{
	if (!globs)
		return !g_strv_contains((const char *const *)options->run.events, event) ||
		       fail(error, "the event '%s' needs --%s", event, event);
	add_event(options, event);
	for (; *globs; globs++)
		if (!probe_check_pattern(*globs, error))
			return false;
	return true;
}

static bool is_rate(const char *word)
{
	return *word && (*word == '=' || !word[strspn(word, G_CSET_DIGITS ".")]);
}

static bool parse_rate(const char *before, const char *word, uint64_t *period, GError **error)
{
	double scale;

	if (is_rate(before))
		return fail(error,
			    "--event has '%s,%s' where one number belongs\nWrite it without a "
			    "comma, as in cycles,=100000.",
			    before, word);
	if (*word == '=')
		return cli_parse_number("the period", word + 1, 1, INT64_MAX, period, error);
	return number_parse(word, NULL, 0, DBL_MAX, &scale) ||
	       fail(error, "the scale '%s' is not a number, such as 2 or 0.5", word);
}

/* At each comma, but for those between the brackets of a Rust name. */
static char **split_list(const char *list)
{
	g_autoptr(GStrvBuilder) words = g_strv_builder_new();
	const char *start = list;
	unsigned depth = 0;

	for (const char *next = list;; next++) {
		if (!*next || (*next == ',' && !depth)) {
			g_autofree char *word = g_strndup(start, (size_t)(next - start));

			g_strv_builder_add(words, word);
			start = next + 1;
		}
		if (!*next)
			return g_strv_builder_end(words);
		depth += *next == '<';
		depth -= depth && *next == '>' && next[-1] != '-';
	}
}

/*
 * As for perf, "a,b" is two events. As for NetBSD's tprof, "a,=N" sets a's period, and "a,N" says
 * how rare it is, which we need not be told: the host kernel adjusts the period to the rate.
 */
static bool split_events(struct record_options *options, GError **error)
{
	g_autofree char *joined = options->run.events ? g_strjoinv(",", options->run.events) : NULL;
	g_auto(GStrv) words = joined ? split_list(joined) : NULL;
	g_autoptr(GStrvBuilder) names = g_strv_builder_new();
	size_t count = 0;

	if (!words)
		return true;

	for (char **word = words; *word; word++) {
		if (!count || !is_rate(*word)) {
			g_strv_builder_add(names, *word);
			count++;
		} else if (!parse_rate(
				   word[-1], *word,
				   &options->run.event_periods[MIN(count, FORMAT_MAX_EVENTS) - 1],
				   error)) {
			return false;
		}
	}
	g_strfreev(options->run.events);
	options->run.events = g_strv_builder_end(names);
	return true;
}

static void fill_in(struct record_options *options, const struct cli_command *called,
		    char **command)
{
	struct launch_options *launch = &options->run.launch;

	if (options->run.counting) {
		options->counts_output = g_steal_pointer(&options->output);
		options->run.attach.only_threads = options->run.attach.domain;
		options->run.attach.no_stacks |= options->run.attach.only_threads;
		memset(options->run.event_periods, 0, sizeof(options->run.event_periods));
	}
	options->given.output = options->output;
	options->output =
		options->output ?:
			g_strdup(called == &cli_monitor ? MONITOR_OUTPUT : DEFAULT_RECORDING);
	launch->host_root = options->given.host_root;
	launch->keep_disk_changes = options->given.keep_disk_changes;
	launch->terminal = options->given.shell;
	launch->agent = (options->given.agent || options->run.attach.agent_socket) &&
			!options->run.no_profile;
	launch->verbose_console = options->run.console;
	if (*command && options->run.attach.domain && called != &cli_record)
		options->run.host_command = g_strdupv(command);
	else if (*command)
		launch->command = g_strdupv(command);
	else if (options->given.shell)
		launch->command = g_strdupv((char *[]){ "sh", "-i", NULL });
}

static void add_kernel(struct file_rule *files, const char *path)
{
	struct kernel_files found = { 0 };

	if (path && g_file_test(path, G_FILE_TEST_IS_DIR))
		locate_kernel(&found, path, NULL, NULL);
	file_rule_add_input(files, FILE_READ, "--kernel", found.shipped);
	file_rule_add_input(files, FILE_READ, "--kernel", path);
	kernel_files_clear(&found);
}

static void add_command(struct file_rule *files, char *const *command)
{
	g_autofree char *found = command && *command ? g_find_program_in_path(*command) : NULL;

	if (command && *command)
		file_rule_add_input(files, FILE_READ, "the command",
				    strchr(*command, '/') ? *command : found);
}

static void add_inputs(struct file_rule *files, const struct record_options *options)
{
	const struct launch_options *launch = &options->run.launch;
	g_auto(GStrv) backing = launch_backing_files(launch);

	add_kernel(files, options->run.kernel);
	file_rule_add_inputs(files, FILE_READ, "a backing file", backing);
	add_command(files, launch->command ?: options->run.host_command);
	file_rule_add_input(files, FILE_READ, "--vmlinux", options->run.vmlinux);
	file_rule_add_inputs(files, FILE_READ, "--debug", options->run.debug);
	file_rule_add_input(files, FILE_READ, "--map", options->run.map);
	file_rule_add_input(files, FILE_READ, "--initrd", launch->initrd);
	file_rule_add_input(files, FILE_READ, "standard input", "/dev/stdin");
	file_rule_add_inputs(files, FILE_READ, "--modules", launch->modules);
	file_rule_add_inputs(files, FILE_READ, "--share", launch->shares);
	file_rule_add_inputs(files, FILE_COPIED, "--copy", launch->copies);
	file_rule_add_inputs(files, FILE_READ, "--disk",
			     launch->keep_disk_changes ? NULL : launch->disks);
}

void record_options_add_inputs(struct file_rule *files, char *const *words)
{
	OWNED(record_options) options = g_new0(struct record_options, 1);
	struct cli_call call = { .command = &cli_record, .arguments = g_strdupv((char **)words) };

	describe(options, 0);
	if (cli_parse(&call, options->entries, NULL, NULL))
		fill_in(options, &cli_record, call.arguments);
	g_strfreev(call.arguments);
	add_inputs(files, options);
}

static bool check_files(struct record_options *options, const struct cli_command *called,
			GError **error)
{
	const struct launch_options *launch = &options->run.launch;
	struct file_rule *files = options->files = file_rule_new();

	add_inputs(files, options);
	for (char **disk = launch->disks; launch->keep_disk_changes && *disk; disk++)
		if (!file_rule_add_output(files, FILE_CHANGED, "--disk", *disk, error))
			return false;
	if (!file_rule_add_output(files, FILE_WRITTEN, "standard output", "-", error) ||
	    !file_rule_add_output(files, FILE_WRITTEN, "--console", options->run.console, error) ||
	    !file_rule_add_output(files, FILE_WRITTEN, "-o", options->counts_output, error))
		return false;
	if (options->run.no_profile)
		return true;
	if (options->run.switch_ns && (called == &cli_top || file_descriptor(options->output) >= 0))
		return fail(error, "--switch-output renames files as a recording goes on\nUse it "
				   "with record, and -o FILE.");
	options->keeps_recording =
		!options->run.counting && (called != &cli_top || options->given.output);
	options->run.recording =
		recording_file_new(options->keeps_recording ? options->output : NULL);
	return !options->keeps_recording ||
	       file_rule_add_output(files, FILE_RECORDED, "-o", options->output, error);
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
	static const char *const for_boots[] = { "kernel",     "accel",	      "boot",
						 "cpus",       "memory",      "append",
						 "initrd",     "disk",	      "keep-disk-changes",
						 "copy",       "share",	      "host-root",
						 "shell",      "modules",     "console",
						 "no-profile", "cpu",	      "net",
						 "forward",    "disk-format", "backing-dir",
						 "layout",     NULL };
	static const char *const for_domains[] = { "connect",	    "no-stacks",  "max-pause",
						   "pause-vm",	    "qemu-agent", "agent-socket",
						   "switch-output", NULL };
	static const char *const for_qemu[] = { "connect", "pause-vm", "qemu-agent", NULL };
	const struct attach_options *attach = &options->run.attach;
	const char *stray = first_given(options, attach->domain ? for_boots : for_domains);

	if (!options->run.kernel && !attach->domain)
		return fail(error,
			    "%s needs a kernel to boot, or a domain to attach to\n"
			    "For example: tprof-vm --kernel /boot/vmlinuz-$(uname -r)",
			    options->run.counting ? "count" : "record");
	if (stray && attach->domain)
		return fail(error, "--%s is for a guest that tprof-vm boots, not for --attach",
			    stray);
	if (stray)
		return fail(error, "--%s needs --attach", stray);
	if (!attach->domain)
		return true;
	if (options->run.launch.command)
		return fail(error, "--attach runs no COMMAND in the domain\nEnd the run with "
				   "--duration, Ctrl-C or 'tprof-vm control end'.");
	if (options->given.agent && !attach->agent_socket)
		return fail(error, "with --attach, --agent-socket says where the agent is");
	if (attach->qemu_agent && options->run.map)
		return fail(error, "--qemu-agent and --map both give the symbols\nLeave one out.");
	if (attach->uri && g_str_has_prefix(attach->domain, "qmp:"))
		return fail(error, "--connect is for libvirt, which qmp:PATH goes around");
	if (attach->pause_vm && attach->no_stacks)
		return fail(error,
			    "--no-stacks never pauses the guest\nLeave it or --pause-vm out.");
	stray = attach->no_stacks && !attach->only_threads ? "no-stacks" :
							     first_given(options, for_qemu);
	if (stray && g_str_has_prefix(attach->domain, PROCESS_PREFIX))
		return fail(error,
			    "--%s needs QEMU's monitor, which pid:PID goes around\nLeave it out, "
			    "or name the domain.",
			    stray);
	return true;
}

static bool check_together(const struct record_options *options, GError **error)
{
	const struct launch_options *launch = &options->run.launch;

	if (options->run.counting && first_given(options, for_sampling))
		return fail(error, "--%s is about samples, and count takes none\nLeave it out.",
			    first_given(options, for_sampling));
	if (options->run.counting && options->run.stopped && !options->counts_output)
		return fail(error,
			    "--stopped needs -o FILE, by which 'tprof-vm control' finds the run");
	if (!check_guest(options, error))
		return false;
	if (options->run.hz && options->run.period)
		return fail(error, "--freq and --period both set the rate\nGive one of them.");
	if (launch->command && launch->initrd)
		return fail(
			error,
			"a COMMAND runs in the built-in initramfs, which --initrd replaces\n"
			"Leave one of them out; --copy and --host-root bring files to a COMMAND.");
	if (!launch->command && (launch->copies || launch->shares || launch->host_root))
		return fail(error, "--copy, --share and --host-root are for a COMMAND\nGive one "
				   "after '--', or use --shell.");
	if (options->run.filter && !event_names_need(options->run.events, NEED_SITES))
		return fail(error, "--filter chooses among hits by their fields\nGive a tracepoint "
				   "or probe:FUNCTION with -e.");
	if (launch->keep_disk_changes && !launch->disks)
		return fail(error, "--keep-disk-changes needs a --disk");
	if ((launch->images.format || launch->images.backing_folder) && !launch->disks)
		return fail(error, "--disk-format and --backing-dir need a --disk");
	if (!image_options_check(&launch->images, error) || !network_check(&launch->network, error))
		return false;
	for (char **probe = options->run.probes; probe && *probe; probe++)
		if (!probe_check_pattern(*probe, error))
			return false;
	return event_check_names(options->run.events, error);
}

/* A report may be made from another folder. */
static bool resolve_debug_places(char **places, GError **error)
{
	for (; places && *places; places++) {
		g_autofree char *given = *places;

		*places = g_canonicalize_filename(given, NULL);
		if (!g_file_test(given, G_FILE_TEST_EXISTS))
			return fail(error, "--debug '%s' does not exist", given);
	}
	return true;
}

struct record_options *record_options_parse(struct cli_call *call, const GOptionEntry *more,
					    GError **error)
{
	const struct cli_command *command = call->command;
	OWNED(record_options) options = g_new0(struct record_options, 1);

	options->run.counting = command == &cli_count;
	describe(options, command == &cli_top ? 0 : 'a');
	if (options->run.counting)
		describe_for_counting(options);
	if (!cli_parse(call, options->entries, more, error) || !parse_values(options, error) ||
	    !split_events(options, error) || !apply_mode(options, error) ||
	    !apply_timed(options, EVENT_LATENCY, options->run.latency, error) ||
	    !apply_timed(options, EVENT_GRAPH, options->run.graph, error))
		return NULL;
	fill_in(options, command, call->arguments);
	if (!resolve_debug_places(options->run.debug, error) || !check_together(options, error) ||
	    !check_files(options, command, error))
		return NULL;
	return g_steal_pointer(&options);
}

void record_options_free(struct record_options *options)
{
	g_clear_pointer(&options->run.recording, recording_file_free);
	g_clear_pointer(&options->files, file_rule_free);
	g_free(options->counts_output);
	cli_free_options(options->entries);
	g_strfreev(options->run.launch.command);
	g_strfreev(options->run.host_command);
	g_strfreev(options->run.counted);
	g_free(options);
}
