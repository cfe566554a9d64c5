#include "host/export/classic/readprofile.h"

#include <fcntl.h>
#include <linux/magic.h>
#include <stdio.h>
#include <sys/utsname.h>
#include <sys/vfs.h>

#include "base/clock.h"
#include "base/file.h"
#include "host/cli/classic.h"
#include "host/cli/view.h"
#include "host/export/classic/ticks.h"
#include "host/session/control.h"
#include "symbols/image/image.h"

#define PROC_PROFILE "/proc/profile"
#define MAX_SLICES 100000

struct request {
	struct ticks_options ticks;
	char *path, *map, *image, *multiplier, *sort, *interval, *count, *min_percent;
	gboolean info, reset, native, version;
	uint64_t interval_ns, reports;
};

static bool print_step(unsigned step, GError **error)
{
	g_autoptr(GString) out = g_string_new(NULL);

	g_string_printf(out, "Sampling_step: %u\n", step);
	return cli_write(out, NULL, error);
}

static bool print_hits(const struct hits *hits, const struct request *request, const char *title,
		       GError **error)
{
	g_autoptr(GString) out = g_string_new(title);

	return hits && ticks_report(out, hits, &request->ticks, error) &&
	       cli_write(out, NULL, error);
}

static struct bytes recorded_code(const void *context, const struct code *code,
				  const struct function *function)
{
	const struct function_bytes *bytes = recording_bytes(context, code, function->address);

	return bytes ? (struct bytes){ bytes->data, bytes->size } : (struct bytes){ 0 };
}

static void find_last_time(void *last_ns, const struct sample_row *sample)
{
	*(uint64_t *)last_ns = MAX(*(uint64_t *)last_ns, sample->time_ns);
}

/* All slices use the whole profile's period, so that their ticks can be compared. */
static bool print_slices(const struct export_job *job, struct resampler *resampler,
			 const struct request *request, GError **error)
{
	const struct recording *recording = job->recordings->pdata[0];
	struct profile_options options = *job->options;
	struct export_job slice = *job;
	uint64_t last_ns = 0;

	if (options.selection.time)
		return fail(error, "--interval and --time both choose the times\nLeave one out.");
	if (!recording_read_samples(recording, 0, find_last_time, &last_ns, error))
		return false;
	slice.options = &options;
	for (uint64_t i = 0; i < MIN(request->reports, MAX_SLICES) &&
			     recording->origin_ns + i * request->interval_ns <= last_ns;
	     i++) {
		double seconds = (double)request->interval_ns / (double)NS_PER_S;
		g_autofree char *range = g_strdup_printf("%.3f-%.3f", (double)i * seconds,
							 (double)(i + 1) * seconds);
		g_autofree char *title = g_strdup_printf("%s# %s s\n", i ? "\n" : "", range);
		OWNED(hits) hits = NULL;

		options.selection.time = range;
		hits = hits_collect(&slice, resampler, error);
		if (!print_hits(hits, request, title, error))
			return false;
	}
	return true;
}

static bool read_recording(struct request *request, struct view *view, GError **error)
{
	g_autoptr(GPtrArray) notices = g_ptr_array_new_with_free_func(g_free);
	struct export_job job = { .recordings = view->recordings,
				  .options = &view->options,
				  .notices = notices };
	OWNED(resampler) resampler = NULL;
	OWNED(profile) profile = NULL;
	OWNED(hits) hits = NULL;

	if (request->multiplier)
		return fail(error, "-M sets the rate of a running kernel's " PROC_PROFILE
				   "\nGive -F when you record.");
	if (request->reset)
		return control_send(request->path, "reset", error);
	if (!view_open(view, (char *[]){ request->path, NULL }, error) ||
	    !(job.profile = profile = view_profile(view, error)))
		return false;
	if (request->info)
		return print_step(READPROFILE_STEP, error);
	view_say_header(profile);
	if (request->map || request->image)
		cli_say("a recording has its own symbols, so -m and --kernel are not used");
	request->ticks.step = READPROFILE_STEP;
	request->ticks.read_code = recorded_code;
	request->ticks.context = view->recordings->pdata[0];
	resampler = resampler_new(&job);
	cli_say_all(notices);
	if (request->interval_ns)
		return print_slices(&job, resampler, request, error);
	hits = hits_collect(&job, resampler, error);
	return print_hits(hits, request, NULL, error);
}

/* A write of one word sets the multiplier, and any write clears the counters. */
static bool reset_counters(const struct request *request, GError **error)
{
	struct statfs filesystem;
	uint64_t multiplier = 0;
	OWNED_FD fd = -1;

	if (!cli_parse_number("-M", request->multiplier, 1, INT32_MAX, &multiplier, error))
		return false;
	if (statfs(request->path, &filesystem) == 0 && filesystem.f_type != PROC_SUPER_MAGIC)
		return fail(error,
			    "'%s' is only a copy, whose counters cannot be reset\nRun this in the "
			    "guest, on " PROC_PROFILE ".",
			    request->path);
	fd = open(request->path, O_WRONLY | O_CLOEXEC);
	if (fd >= 0 && write(fd, &multiplier, multiplier ? sizeof(uint32_t) : 1) >= 0)
		return true;
	if (multiplier && errno == EINVAL)
		return fail(error,
			    "this kernel takes no multiplier, and has kept its counters\n"
			    "On x86 they follow the tick. For another rate, record with -F.");
	return fail(error,
		    "cannot write to '%s': %s\nIt needs root, and a kernel booted with profile=2.",
		    request->path, g_strerror(errno));
}

static bool load_counters(const struct request *request, struct proc_profile *profile,
			  GError **error)
{
	g_autoptr(GBytes) file = file_read(request->path, READPROFILE_MAX_SIZE, error);

	if (!file)
		return false;
	if (proc_profile_parse(profile, bytes_of(file), !request->native, error))
		return true;
	g_prefix_error(error, "cannot read '%s': ", request->path);
	return false;
}

static struct bytes image_code(const void *elf, const struct code *code,
			       const struct function *function)
{
	return bytes_slice(elf_file_at(elf, function->address), 0,
			   function->end - function->address);
}

/* With an interval, each report has what was counted since the one before. */
static bool print_counters(const struct request *request, struct proc_profile *now,
			   const struct code *kernel, GError **error)
{
	for (uint64_t i = 0; i < (request->interval_ns ? request->reports : 1); i++) {
		struct proc_profile before = { 0 };
		OWNED(hits) hits = NULL;

		if (i) {
			g_usleep(request->interval_ns / NS_PER_US);
			before = *now;
			*now = (struct proc_profile){ 0 };
		}
		if (!i || load_counters(request, now, error))
			hits = proc_profile_hits(now, &before, kernel, error);
		proc_profile_clear(&before);
		if (!print_hits(hits, request, i ? "\n" : "", error))
			return false;
	}
	return true;
}

static char *default_map(void)
{
	struct utsname system;

	if (g_file_test("/boot/System.map", G_FILE_TEST_EXISTS) || uname(&system) < 0)
		return g_strdup("/boot/System.map");
	return g_strconcat("/boot/System.map-", system.release, NULL);
}

static bool name_counters(struct request *request, struct proc_profile *profile, GError **error)
{
	OWNED_SYMBOLS symbols = { 0 };
	OWNED(elf_file) elf = NULL;

	if (request->ticks.blocks && !request->image)
		return fail(error,
			    "--blocks needs the kernel's code\nGive its image with --kernel.");
	if (profile->swapped)
		cli_say("assuming the reverse byte order; -n forces this machine's");
	if (!request->image && !request->map)
		request->map = default_map();
	if (!classic_symbols_load(&symbols, request->image, request->map, error))
		return false;
	if (request->ticks.blocks && !symbols.kernel->file)
		return fail(error, "--blocks needs the image of a Linux kernel");
	if (request->ticks.blocks && !(elf = image_open_elf(symbols.kernel->file, error)))
		return false;
	request->ticks.step = profile->step;
	request->ticks.read_code = image_code;
	request->ticks.context = elf;
	return print_counters(request, profile, symbols.code, error);
}

static bool read_counters(struct request *request, const struct view *view, GError **error)
{
	struct proc_profile profile = { 0 };
	bool done;

	if (request->reset || request->multiplier)
		return reset_counters(request, error);
	if (selection_filters(&view->options.selection))
		return fail(error, "'%s' is not a recording, so no filter can select its samples",
			    request->path);
	done = load_counters(request, &profile, error) &&
	       (request->info ? print_step(profile.step, error) :
				name_counters(request, &profile, error));
	proc_profile_clear(&profile);
	return done;
}

static bool check_request(struct request *request, char **paths, GError **error)
{
	static const char *const orders[] = { "address", "ticks", "load", "name" };
	const char *usual = g_file_test(DEFAULT_RECORDING, G_FILE_TEST_EXISTS) ? DEFAULT_RECORDING :
										 PROC_PROFILE;
	struct ticks_options *ticks = &request->ticks;

	if (g_strv_length(paths) + !!request->path > 1)
		return fail(error, "readprofile takes one profile");
	request->path = request->path ?: g_strdup(*paths ?: usual);
	while (g_ascii_strcasecmp(request->sort ?: "address", orders[ticks->order]) != 0)
		if (++ticks->order == G_N_ELEMENTS(orders))
			return fail(error, "cannot sort by '%s'\nUse address, ticks, load or name.",
				    request->sort);
	return cli_parse_percent("--min-percent", request->min_percent, 0, 100, &ticks->min_percent,
				 error) &&
	       cli_parse_seconds("--interval", request->interval, &request->interval_ns, error) &&
	       cli_parse_number("--reports", request->count, 1, UINT64_MAX, &request->reports,
				error);
}

static bool run(struct cli_call *call, GError **error)
{
	struct request r = { .reports = UINT64_MAX };
	OWNED_OPTIONS entries[] = {
		OPTION_TEXT("mapfile", 'm', &r.map, "FILE",
			    "The map of a /proc/profile (default /boot/System.map)"),
		OPTION_TEXT("kernel", 0, &r.image, "IMAGE", "Or the kernel itself"),
		OPTION_TEXT("profile", 'p', &r.path, "FILE", "A recording or a /proc/profile"),
		OPTION_TEXT("multiplier", 'M', &r.multiplier, "N",
			    "Set the running kernel's multiplier"),
		OPTION_FLAG("info", 'i', &r.info, "Print only the step"),
		OPTION_FLAG("verbose", 'v', &r.ticks.verbose, "Print addresses too"),
		OPTION_FLAG("all", 'a', &r.ticks.all, "Print functions without ticks too"),
		OPTION_FLAG("zero", 0, &r.ticks.all, "The same"),
		OPTION_FLAG("histbin", 'b', &r.ticks.bins, "Print each counter that has ticks"),
		OPTION_FLAG("counters", 's', &r.ticks.counters,
			    "Print all counters within each function"),
		OPTION_FLAG("reset", 'r', &r.reset,
			    "Reset the counters of a running kernel, or a run"),
		OPTION_FLAG("no-auto", 'n', &r.native, "Do not detect the byte order"),
		OPTION_FLAG("version", 'V', &r.version, "Print the version"),
		OPTION_TEXT("min-percent", 0, &r.min_percent, "P", "Leave out smaller functions"),
		OPTION_TEXT("interval", 0, &r.interval, "SECONDS", "A report for each interval"),
		OPTION_TEXT("reports", 0, &r.count, "N", "At most N of those"),
		OPTION_FLAG("raw", 0, &r.ticks.raw, "A row for each address"),
		OPTION_TEXT("sort", 0, &r.sort, "KEY", "By address, ticks, load or name"),
		OPTION_FLAG("plot", 0, &r.ticks.plot, "Columns with tabs, for gnuplot"),
		OPTION_FLAG("module-offset", 0, &r.ticks.module_offset,
			    "Name functions by module and offset too, and show those of modules"),
		OPTION_FLAG("blocks", 0, &r.ticks.blocks, "Print the ticks of each basic block"),
		G_OPTION_ENTRY_NULL,
	};
	g_autoptr(GString) version = g_string_new("tprof-vm " TPROF_VM_VERSION "\n");
	OWNED(view) view = view_new();

	if (!cli_parse(call, entries, view->entries, error) ||
	    !check_request(&r, call->arguments, error))
		return false;
	if (r.version)
		return cli_write(version, NULL, error);
	return file_is_recording(r.path) ? read_recording(&r, view, error) :
					   read_counters(&r, view, error);
}

const struct cli_command cli_readprofile = {
	"readprofile", "[FILE]",
	"Show a recording or a /proc/profile as util-linux's readprofile does", run
};
