#include "host/report/annotate.h"

#include "base/error.h"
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

static int run(const struct cli_command *command, char ***arguments)
{
	char *source = NULL;
	const GOptionEntry entries[] = {
		OPTION_TEXT("source", 0, &source, "DIR",
			    "The source tree, if it has moved since the build"),
		G_OPTION_ENTRY_NULL,
	};
	OWNED(view) view = view_new();
	g_autoptr(GError) error = NULL;

	if (cli_parse(command, entries, view->entries, arguments, &error)) {
		if (g_strv_length(*arguments) < 1 ||
		    g_strv_length(*arguments) + (view->inputs ? g_strv_length(view->inputs) : 0) >
			    2)
			(void)fail(&error, "annotate takes a function, and at most one recording\n"
					   "'tprof-vm report' lists the functions.");
		else if (view_open(view, *arguments + 1, &error))
			print_listing(view,
				      &(struct annotate_options){ .function = (*arguments)[0],
								  .source_directory = source },
				      &error);
	}
	cli_free_options(entries);
	return cli_finish(error);
}

const struct cli_command cli_annotate = { "annotate", "FUNCTION [FILE]",
					  "Show the samples of each instruction of a function",
					  run };
