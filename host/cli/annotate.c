#include "host/report/annotate.h"

#include "host/cli/view.h"
#include "host/profile/estimate.h"
#include "host/report/report.h"

static bool print_listing(struct view *view, struct annotate_options *what, GError **error)
{
	g_autoptr(GPtrArray) warnings = g_ptr_array_new_with_free_func(g_free);
	OWNED(profile) profile = view_profile(view, error);
	g_autoptr(GString) out = g_string_new(NULL);

	if (!profile || !profile_check_function(profile, what->function, error))
		return false;
	what->estimated = estimate_is(profile, ESTIMATE_INSTRUCTIONS);
	report_header(out, profile);
	if (profile->traits & TRAIT_BLOCK_ENDS)
		g_string_append(out, "Under TCG a sample falls on the last instruction of the "
				     "block that took the time\n");
	if (!annotate(out, view->recordings->pdata[0], &view->options, what, warnings, error))
		return false;
	cli_say_all(warnings);
	return cli_write(out, NULL, error);
}

static bool run(struct cli_call *call, GError **error)
{
	struct annotate_options what = { 0 };
	OWNED_OPTIONS entries[] = {
		OPTION_TEXT("source", 0, &what.source_directory, "DIR",
			    "The source tree, if it has moved since the build"),
		G_OPTION_ENTRY_NULL,
	};
	OWNED(view) view = view_new();

	if (!cli_parse(call, entries, view->entries, error))
		return false;
	what.function = call->arguments[0];
	if (!what.function ||
	    g_strv_length(call->arguments) + (view->inputs ? g_strv_length(view->inputs) : 0) > 2)
		return fail(error, "annotate takes a function, and at most one recording\n"
				   "'tprof-vm report' lists the functions.");
	return view_open(view, call->arguments + 1, error) && print_listing(view, &what, error);
}

const struct cli_command cli_annotate = { "annotate", "FUNCTION [FILE]",
					  "Show the samples of each instruction of a function",
					  run };
