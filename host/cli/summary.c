#include "host/cli/summary.h"

#include <stdio.h>

#include "base/text.h"
#include "host/report/report.h"

#define SUMMARY_ROWS 10

static bool append_table(GString *out, const struct recording *recording,
			 const struct profile *profile, const struct profile_options *options,
			 GError **error)
{
	g_autoptr(GPtrArray) recordings = g_ptr_array_new();
	OWNED(paths) paths = NULL;

	g_string_append_c(out, '\n');
	if (profile->traits & TRAIT_DURATIONS) {
		OWNED(durations) durations = durations_new(false);

		if (!durations_add(durations, recording, &options->selection, error))
			return false;
		latency_table(out, durations, SUMMARY_ROWS);
		return true;
	}
	if (!(profile->traits & TRAIT_WAITS)) {
		report_table(out, profile, &(struct report_options){ .limit = SUMMARY_ROWS });
		return true;
	}
	g_ptr_array_add(recordings, (void *)recording);
	paths = paths_collect(recordings, options, PATHS_ASLEEP, error);
	if (paths)
		exact_paths_table(out, profile, paths, SUMMARY_ROWS);
	return paths;
}

/* Adds to @samples how many there are, of all events together. */
static bool append_events(GString *out, const struct recording *recording, bool quiet,
			  uint64_t *samples, GError **error)
{
	for (unsigned i = 0; i < recording->facts->event_count; i++) {
		struct profile_options options = {
			.selection.event = recording_event(recording, i)->requested,
		};
		OWNED(profile) profile = profile_new();

		if (!profile_add(profile, recording, &options, error))
			return false;
		profile_finish(profile);
		/* For an exact event, a count of zero is a valid result. */
		*samples += profile->all.samples + (profile->event->exact && profile->sampled_ns);
		g_string_append(out, quiet ? "" : "\n");
		report_header(out, profile);
		if (!quiet && profile->all.samples &&
		    !append_table(out, recording, profile, &options, error))
			return false;
	}
	return true;
}

/* Reads the file back, so that what is shown is what was kept. */
static bool print_profile(const struct record_options *options, enum session_end end,
			  uint64_t *samples, GError **error)
{
	OWNED(recording) recording =
		recording_open(recording_file_handle(options->run.recording), error);
	g_autofree char *name = text_escape(recording_file_name(options->run.recording));
	g_autofree char *quoted = g_shell_quote(name);
	g_autoptr(GString) out = g_string_new(NULL);
	bool is_default = strcmp(name, DEFAULT_RECORDING) == 0;

	if (!recording || !append_events(out, recording, options->quiet, samples, error))
		return false;
	g_string_append(out, options->quiet ? "" : "\n");
	if (end == SESSION_TIMEOUT && !report_last_stacks(out, recording, error))
		return false;
	if (*samples)
		g_string_append_printf(out, "Wrote %s. Next: tprof-vm report%s%s\n", name,
				       is_default ? "" : " ", is_default ? "" : quoted);
	fputs(out->str, stderr);
	return true;
}

static int explain_command(const struct record_options *options,
			   const struct session_result *result)
{
	const char *name =
		options->run.launch.command ? options->run.launch.command[0] : "the command";

	if (result->exec_errno && options->run.host_command)
		cli_say("cannot run '%s': %s", options->run.host_command[0],
			g_strerror(result->exec_errno));
	else if (result->exec_errno)
		cli_say("the guest cannot run '%s': %s%s", name, g_strerror(result->exec_errno),
			result->exec_errno == ENOENT ? "\nIt, or its interpreter, is not in the "
						       "guest; see --copy and --host-root." :
						       "");
	else if (result->code >= EXIT_CRASH && result->code <= EXIT_NOT_FOUND)
		cli_say("exit code %d is the command's own, not tprof-vm's", result->code);
	else if (result->code && !options->run.no_profile)
		cli_say("the command exited with code %d", result->code);
	return result->code;
}

static void print_console(const struct session_result *result)
{
	if (*result->console_tail)
		fprintf(stderr, "\nThe guest's console ended with:\n%s\n", result->console_tail);
}

static int explain_end(const struct record_options *options, const struct session_result *result)
{
	double timeout = options->run.timeout_ns ?
				 (double)options->run.timeout_ns / (double)NS_PER_S :
				 SESSION_BOOT_TIMEOUT_S;
	const char *kept = options->keeps_recording ? "\nThe recording is kept." : "";
	const char *name =
		options->keeps_recording ? recording_file_name(options->run.recording) : NULL;

	/* A script that goes on to read the output would take an earlier run for this one. */
	if (name && strcmp(name, options->output) != 0 && !options->run.switch_ns)
		cli_say("this run is in '%s'; '%s' is still the earlier one", name,
			options->output);
	switch (result->end) {
	case SESSION_COMMAND_ENDED:
		return explain_command(options, result);
	case SESSION_CRASH:
		print_console(result);
		cli_say("the guest crashed: %s%s", result->reason, kept);
		return EXIT_CRASH;
	case SESSION_TIMEOUT:
		print_console(result);
		cli_say("timed out after %g s%s%s", timeout,
			result->booted || options->run.launch.initrd ?
				"" :
				", before the guest reached init",
			kept);
		return EXIT_TIMEOUT;
	case SESSION_FAILED:
		cli_say("%s", result->reason);
		return EXIT_RECORD_ERROR;
	case SESSION_SIGNAL:
		return result->code == SIGINT && !options->run.no_profile ? EXIT_SUCCESS :
									    128 + result->code;
	case SESSION_POWER_OFF:
		if (result->reason) {
			cli_say("%s%s", result->reason, kept);
			return EXIT_CRASH;
		}
		if (options->run.attach.domain)
			cli_say("the domain has ended");
		return EXIT_SUCCESS;
	default:
		return EXIT_SUCCESS;
	}
}

int summary_explain_end(const struct record_options *options, const struct session_result *result)
{
	/* The command may only have failed because its output was refused. */
	int code =
		result->lost_output && result->end == SESSION_COMMAND_ENDED && !result->exec_errno ?
			EXIT_SUCCESS :
			explain_end(options, result);

	if (code || !result->lost_output)
		return code;
	cli_say("%s", result->lost_output);
	return EXIT_RECORD_ERROR;
}

int summary_print(const struct record_options *options, const struct session_result *result)
{
	g_autoptr(GError) error = NULL;
	uint64_t samples = 0;
	int code;

	if (options->run.no_profile)
		return summary_explain_end(options, result);
	if (!print_profile(options, result->end, &samples, &error))
		cli_say("%s", error->message);
	code = summary_explain_end(options, result);
	/* The last file of many may be too short for a sample. */
	if (code || ((samples || options->run.switch_ns) && !error))
		return code;
	if (!error)
		cli_say("no samples were taken%s",
			result->sampled_ns ?
				"\nRun for longer, raise -F or lower -c, or use another event." :
			options->run.stopped ? ": 'tprof-vm control start' never came" :
					       ": the run ended before the command began");
	return EXIT_RECORD_ERROR;
}

guint summary_say_start(const struct run *run)
{
	const struct event *events = run->plan.events;

	cli_say_all(run->notes);
	for (unsigned i = 0; i < run->plan.count; i++) {
		const char *next = i + 1 < run->plan.count ? events[i + 1].fallback : NULL;
		bool same_reason = !g_strcmp0(events[i].fallback, next);

		if (events[i].fallback)
			cli_say("%s stands in for '%s'%s%s",
				report_stand_in(events[i].used, events[i].class->traits),
				events[i].requested, same_reason ? "," : ": ",
				same_reason ? "" : events[i].fallback);
	}
	return run->notes->len;
}

void summary_say_notes(const struct run *run, guint said)
{
	for (; said < run->notes->len; said++)
		cli_say("%s", (const char *)run->notes->pdata[said]);
}
