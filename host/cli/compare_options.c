#include "host/cli/compare_options.h"

#include "host/compare/rank.h"
#include "host/event/names.h"
#include "host/profile/durations.h"

#define DEFAULT_THRESHOLD_PERCENT 5
#define DEFAULT_RUNS 20
#define DEFAULT_FOLDER "tprof-compare"

static const struct shared_value {
	const char *name;
	char letter;
	const char *value;
} shared_values[COMPARE_SHARED_VALUES] = {
	{ "freq", 'F', "HZ" },	      { "period", 'c', "N" },	   { "accel", 0, "NAME" },
	{ "cpus", 0, "N" },	      { "memory", 'm', "SIZE" },   { "timeout", 0, "SECONDS" },
	{ "copy", 0, "PATH" },	      { "disk", 0, "FILE" },	   { "modules", 0, "DIR" },
	{ "initrd", 0, "FILE" },      { "share", 0, "DIR" },	   { "net", 0, "NAME" },
	{ "disk-format", 0, "NAME" }, { "backing-dir", 0, "DIR" }, { "latency", 0, "GLOB" },
};

static const char *const shared_flags[COMPARE_SHARED_FLAGS] = { "host-root", "boot", "strict" };

static void describe(struct compare_options *o)
{
	struct selection *selection = &o->profile.selection;
	const GOptionEntry own[] = {
		OPTION_LIST("base", 0, &o->recordings[SIDE_BASE], "FILE...",
			    "Recordings from before the change"),
		OPTION_LIST("new", 0, &o->recordings[SIDE_NEW], "FILE...",
			    "Recordings from after it"),
		OPTION_LIST("kernel", 'k', &o->given.kernels, "IMAGE",
			    "Or, given twice, the kernels to boot by turns"),
		OPTION_TEXT("threshold", 0, &o->given.threshold, "PERCENT",
			    "The least change that is a regression (default 5)"),
		OPTION_TEXT("percentile", 0, &o->given.percentile, "P",
			    "Compare this percentile of the durations of --latency"),
		OPTION_TEXT("runs", 0, &o->given.runs, "N",
			    "At most N runs of each kernel (default 20)"),
		OPTION_TEXT("max-time", 0, &o->given.time, "SECONDS",
			    "Begin no pair of runs that would end after this"),
		OPTION_TEXT("dir", 0, &o->folder, "DIR",
			    "Where runs are kept (default " DEFAULT_FOLDER ")"),
		OPTION_FLAG("bisect", 0, &o->bisect, "Exit as 'git bisect run' expects"),
		OPTION_FLAG("force", 0, &o->force,
			    "Compare across events, accelerators and CPU models"),
		OPTION_FLAG("json", 0, &o->json, "Write JSON"),
		OPTION_TEXT("markdown", 0, &o->markdown, "FILE",
			    "Also write a job summary to FILE"),
		OPTION_TEXT("junit", 0, &o->junit, "FILE", "Also write JUnit XML to FILE"),
		OPTION_TEXT("html", 0, &o->html, "FILE",
			    "Also write a differential flame graph to FILE"),
		OPTION_LIST("event", 'e', &o->given.event, "NAME",
			    "The event to record, or to compare"),
		OPTION_LIST("task", 0, &selection->tasks, "TASK", "Compare only this task"),
		OPTION_LIST("phase", 0, &selection->phases, "NAME",
			    "Compare only this phase of tprof-mark"),
		OPTION_LIST("context", 0, &selection->contexts, "NAME",
			    "Compare only this context, such as kernel"),
		OPTION_LIST("append", 0, &o->given.append, "ARGS",
			    "Add to both command lines; given twice, to one each"),
		OPTION_LIST("base-append", 0, &o->given.side_append[SIDE_BASE], "ARGS",
			    "Add to the base's command line"),
		OPTION_LIST("new-append", 0, &o->given.side_append[SIDE_NEW], "ARGS",
			    "Add to the new one's"),
		OPTION_LIST("base-copy", 0, &o->given.side_copy[SIDE_BASE], "PATH",
			    "As --copy, for the base alone"),
		OPTION_LIST("new-copy", 0, &o->given.side_copy[SIDE_NEW], "PATH",
			    "For the new one alone"),
		OPTION_LIST("base-modules", 0, &o->given.side_modules[SIDE_BASE], "DIR",
			    "As --modules, for the base alone"),
		OPTION_LIST("new-modules", 0, &o->given.side_modules[SIDE_NEW], "DIR",
			    "For the new one alone"),
	};
	GOptionEntry *entry = mempcpy(o->entries, own, sizeof(own));

	for (size_t i = 0; i < COMPARE_SHARED_VALUES; i++)
		*entry++ =
			OPTION_LIST(shared_values[i].name, shared_values[i].letter,
				    &o->given.values[i], shared_values[i].value, "As for record");
	for (size_t i = 0; i < COMPARE_SHARED_FLAGS; i++)
		*entry++ = OPTION_FLAG(shared_flags[i], 0, &o->given.flags[i], "As for record");
}

static bool is_option(const char *word, const char *name)
{
	return g_str_has_prefix(word, name) && (!word[strlen(name)] || word[strlen(name)] == '=');
}

/* "--base a b" becomes "--base a --base b". */
static void spell_out_lists(char ***arguments)
{
	g_autoptr(GStrvBuilder) spelt = g_strv_builder_new();
	const char *list = NULL;
	bool has_value = false;
	char **word = *arguments;

	for (; *word && strcmp(*word, "--") != 0; word++) {
		if (**word == '-') {
			list = is_option(*word, "--base") ? "--base" :
			       is_option(*word, "--new")  ? "--new" :
							    NULL;
			has_value = strchr(*word, '=');
		} else if (list && has_value) {
			g_strv_builder_add(spelt, list);
		}
		has_value |= **word != '-';
		g_strv_builder_add(spelt, *word);
	}
	g_strv_builder_addv(spelt, (const char **)word);
	g_strfreev(*arguments);
	*arguments = g_strv_builder_end(spelt);
}

static bool has_append_between_kernels(char *const *words)
{
	unsigned kernels = 0;
	bool between = false;

	for (; *words && strcmp(*words, "--") != 0; words++) {
		kernels += is_option(*words, "--kernel") || strcmp(*words, "-k") == 0;
		between |= kernels == 1 && is_option(*words, "--append");
	}
	return between && kernels == 2;
}

static void add_values(GStrvBuilder *words, const char *name, char *const *values)
{
	for (; values && *values; values++) {
		g_autofree char *word = g_strdup_printf("--%s=%s", name, *values);

		g_strv_builder_add(words, word);
	}
}

static char **record_arguments(const struct compare_options *options, enum side side,
			       bool append_is_bases, char **command)
{
	char **kernels = options->given.kernels, **append = options->given.append;
	g_autoptr(GStrvBuilder) words = g_strv_builder_new();

	g_strv_builder_add(words, cli_record.name);
	add_values(words, "kernel", (char *[]){ kernels[side] ?: kernels[SIDE_BASE], NULL });
	if (append && (append[1] || !append_is_bases || side == SIDE_BASE))
		add_values(words, "append", (char *[]){ append[side] ?: append[SIDE_BASE], NULL });
	add_values(words, "append", options->given.side_append[side]);
	add_values(words, "copy", options->given.side_copy[side]);
	add_values(words, "modules", options->given.side_modules[side]);
	add_values(words, "event", options->given.event);
	for (size_t i = 0; i < COMPARE_SHARED_VALUES; i++)
		add_values(words, shared_values[i].name, options->given.values[i]);
	for (size_t i = 0; i < COMPARE_SHARED_FLAGS; i++) {
		g_autofree char *flag = g_strconcat("--", shared_flags[i], NULL);

		if (options->given.flags[i])
			g_strv_builder_add(words, flag);
	}
	g_strv_builder_add(words, "--");
	g_strv_builder_addv(words, (const char **)command);
	return g_strv_builder_end(words);
}

static bool plan_boots(struct compare_options *options, bool append_is_bases, char **command,
		       GError **error)
{
	if (options->recordings[SIDE_BASE] || options->recordings[SIDE_NEW])
		return fail(error, "compare takes either two kernels, or recordings\nLeave out "
				   "--kernel, or --base and --new.");
	if (g_strv_length(options->given.kernels) > SIDE_COUNT ||
	    (options->given.append && g_strv_length(options->given.append) > SIDE_COUNT))
		return fail(error, "--kernel and --append can each be given twice at most: for the "
				   "base, then for the new side");
	for (enum side side = 0; side < SIDE_COUNT; side++)
		options->record[side] = record_arguments(options, side, append_is_bases, command);
	if (!options->given.kernels[SIDE_NEW] &&
	    g_strv_equal((const char *const *)options->record[SIDE_BASE],
			 (const char *const *)options->record[SIDE_NEW]))
		return fail(error, "compare needs a second --kernel, or something else that "
				   "differs, such as --new-append");
	options->folder = options->folder ?: g_strdup(DEFAULT_FOLDER);
	options->max_runs = DEFAULT_RUNS;
	return cli_parse_number("--runs", options->given.runs, 1, RANK_MAX_RUNS, &options->max_runs,
				error) &&
	       cli_parse_seconds("--max-time", options->given.time, &options->max_time_ns, error);
}

static bool check_recordings(struct compare_options *options, char **rest, GError **error)
{
	static const char *const allowed[] = { "base",	  "new",	"threshold", "bisect",
					       "force",	  "json",	"markdown",  "junit",
					       "html",	  "event",	"task",	     "phase",
					       "context", "percentile", NULL };

	if (!options->recordings[SIDE_BASE] || !options->recordings[SIDE_NEW] || *rest)
		return fail(error,
			    "compare takes two kernels and a command, or two sets of recordings\n"
			    "tprof-vm compare --kernel OLD --kernel NEW -- COMMAND\ntprof-vm "
			    "compare --base FILE... --new FILE...");
	for (const GOptionEntry *entry = options->entries; entry->long_name; entry++)
		if (cli_was_given(entry) && !g_strv_contains(allowed, entry->long_name))
			return fail(error,
				    "--%s is for a comparison that boots the kernels, not for "
				    "recordings",
				    entry->long_name);
	options->profile.selection.event = options->given.event ? options->given.event[0] : NULL;
	return true;
}

/* As 'perf diff' takes them: the base and then the new one, which default to the last two runs. */
static void take_operands(struct compare_options *options, char **operands)
{
	guint count = g_strv_length(operands);

	if (options->given.kernels || options->recordings[SIDE_BASE] ||
	    options->recordings[SIDE_NEW] || count > SIDE_COUNT)
		return;
	options->recordings[SIDE_BASE] =
		g_strdupv((char *[]){ count ? operands[0] : DEFAULT_RECORDING ".old", NULL });
	options->recordings[SIDE_NEW] =
		g_strdupv((char *[]){ count > 1 ? operands[1] : DEFAULT_RECORDING, NULL });
	while (count)
		g_clear_pointer(&operands[--count], g_free);
}

static bool parse_percentile(struct compare_options *options, GError **error)
{
	const char *given = options->given.percentile;
	g_autofree char *spelt = g_strconcat("p", given, NULL);
	bool times = false;

	for (const GOptionEntry *entry = options->entries; entry->long_name; entry++)
		times |= strcmp(entry->long_name, EVENT_LATENCY) == 0 && cli_was_given(entry);
	if (options->given.kernels && times != !!given)
		return fail(error, "--latency and --percentile go together\nFor example: --latency "
				   "vfs_fsync --percentile 99");
	if (!given)
		return true;
	if (options->html)
		return fail(error, "--html does not go with --percentile\nUse --markdown.");
	options->profile.selection.event = EVENT_LATENCY;
	return duration_parse_percentile(given, &options->percentile) ||
	       duration_parse_percentile(spelt, &options->percentile) ||
	       fail(error,
		    "--percentile '%s' is not above 0 and at most 100\nGive one such as 50 or "
		    "99.9.",
		    given);
}

bool compare_options_parse(struct compare_options *options, struct cli_call *call, GError **error)
{
	bool append_is_bases = has_append_between_kernels(call->arguments);
	bool is_diff = g_strcmp0(*call->arguments, "diff") == 0;

	describe(options);
	spell_out_lists(&call->arguments);
	options->threshold = DEFAULT_THRESHOLD_PERCENT / 100.0;
	if (!cli_parse(call, options->entries, NULL, error) ||
	    !cli_parse_share("--threshold", options->given.threshold, 1000, &options->threshold,
			     error) ||
	    !selection_check(&options->profile.selection, error))
		return false;
	if (options->given.event && options->given.event[1])
		return fail(error, "compare takes one event");
	if (is_diff)
		take_operands(options, call->arguments);
	return (options->given.kernels ?
			plan_boots(options, append_is_bases, call->arguments, error) :
			check_recordings(options, call->arguments, error)) &&
	       parse_percentile(options, error);
}

void compare_options_clear(struct compare_options *options)
{
	cli_free_options(options->entries);
	g_strfreev(options->record[SIDE_BASE]);
	g_strfreev(options->record[SIDE_NEW]);
}
