#include "host/cli/series.h"

#include <errno.h>
#include <fcntl.h>
#include <signal.h>
#include <stdio.h>
#include <sys/prctl.h>
#include <sys/wait.h>

#include "host/profile/clock.h"
#include "symbols/file.h"
#include "symbols/locate.h"
#include "x86/error.h"

/*
 * Fewer runs cannot name a function. Looks grow by half, as each one costs some of the error
 * budget.
 */
#define FIRST_LOOK 6
#define FINISHED_FILE "finished"

static const char *const side_names[SIDE_COUNT] = { "base", "new" };

static bool is_any_file(const char *name)
{
	return true;
}

static void add_stamp(GChecksum *sum, const char *path)
{
	g_autofree char *stamp = file_stamp(path);

	g_checksum_update(sum, (const guchar *)(stamp ?: ""), -1);
}

/* A build tree counts by its image, and any other folder by all that is in it. */
static void add_input(GChecksum *sum, const char *path)
{
	struct kernel_files kernel = { 0 };
	g_autoptr(GPtrArray) files = NULL;

	if (!g_file_test(path, G_FILE_TEST_IS_DIR))
		add_stamp(sum, path);
	else if (locate_kernel(&kernel, path, NULL, NULL))
		add_stamp(sum, kernel.image);
	else
		files = file_find(path, is_any_file);
	for (guint i = 0; files && i < files->len; i++)
		add_stamp(sum, files->pdata[i]);
	kernel_files_clear(&kernel);
}

/* Named after all that decides the runs. One that has given its answer is never added to. */
static char *choose_folder(const struct compare_options *options, GError **error)
{
	g_autoptr(GChecksum) sum = g_checksum_new(G_CHECKSUM_SHA256);

	for (enum side side = 0; side < SIDE_COUNT; side++)
		for (char **word = options->record[side]; *word; word++)
			g_checksum_update(sum, (const guchar *)*word, (gssize)strlen(*word) + 1);
	for (char **input = options->inputs; *input; input++)
		add_input(sum, *input);
	for (unsigned number = 1;; number++) {
		g_autofree char *folder = g_strdup_printf("%s/%.10s-%u", options->folder,
							  g_checksum_get_string(sum), number);
		g_autofree char *finished = g_build_filename(folder, FINISHED_FILE, NULL);

		if (g_file_test(finished, G_FILE_TEST_EXISTS))
			continue;
		if (g_mkdir_with_parents(folder, 0777) == 0)
			return g_steal_pointer(&folder);
		return fail_null(error, "cannot make '%s': %s\nName another folder with --dir.",
				 folder, g_strerror(errno));
	}
}

static void end_with_parent(void *unused)
{
	prctl(PR_SET_PDEATHSIG, SIGTERM);
}

/* Sets @status to what wait() gave. */
static bool spawn_record(char **arguments, const char *stem, int *status, GError **error)
{
	g_autofree char *recording = g_strconcat("--output=", stem, ".partial", NULL),
			*console = g_strconcat("--console=", stem, ".console", NULL);
	g_autofree char *log_path = g_strconcat(stem, ".log", NULL);
	OWNED_FD log = open(log_path, O_WRONLY | O_CREAT | O_TRUNC | O_CLOEXEC, 0666);
	g_autoptr(GStrvBuilder) builder = g_strv_builder_new();
	g_auto(GStrv) words = NULL;
	GPid pid;

	if (log < 0)
		return fail(error, "cannot write '%s': %s", log_path, g_strerror(errno));
	g_strv_builder_add_many(builder, "/proc/self/exe", "tprof-vm", "record", "--quiet",
				recording, console, NULL);
	g_strv_builder_addv(builder, (const char **)arguments);
	words = g_strv_builder_end(builder);
	if (!g_spawn_async_with_fds(NULL, words, NULL,
				    G_SPAWN_DO_NOT_REAP_CHILD | G_SPAWN_FILE_AND_ARGV_ZERO,
				    end_with_parent, NULL, &pid, -1, log, log, error))
		return false;
	TEMP_FAILURE_RETRY(waitpid(pid, status, 0));
	return true;
}

/* What record last said in its own name, with the lines that belong to it. */
static char *last_message(const char *stem)
{
	g_autofree char *path = g_strconcat(stem, ".log", NULL), *text = NULL;
	const char *start =
		g_file_get_contents(path, &text, NULL, NULL) ? g_strrstr(text, "tprof-vm: ") : NULL;

	return start ? g_strchomp(g_strndup(start + strlen("tprof-vm: "), 1000)) :
		       g_strdup("it gave no reason");
}

static bool make_run(char **arguments, const char *stem, const char *path, GError **error)
{
	g_autofree char *partial = g_strconcat(stem, ".partial", NULL), *message = NULL;
	OWNED(recording) recording = NULL;
	int status = 0;

	unlink(partial);
	if (!spawn_record(arguments, stem, &status, error))
		return false;
	if (status) {
		message = last_message(stem);
		return fail(
			error,
			"a run failed: %s\nIts output is in %s.log, and its console in %s.console.",
			message, stem, stem);
	}
	recording = recording_open(partial, error);
	return recording && runs_check_ending(recording, error) &&
	       (rename(partial, path) == 0 ||
		fail(error, "cannot keep '%s': %s", path, g_strerror(errno)));
}

/* The side that goes first changes from pair to pair, so that a drift favours neither. */
static bool add_pair(const struct compare_options *options, const char *folder, unsigned number,
		     struct runs *runs, enum side *failed, GError **error)
{
	for (unsigned turn = 0; turn < SIDE_COUNT; turn++) {
		enum side side = number % 2 ? turn : !turn;
		g_autofree char *stem =
			g_strdup_printf("%s/%s-%03u", folder, side_names[side], number);
		g_autofree char *path = g_strconcat(stem, ".data", NULL);
		bool kept = g_file_test(path, G_FILE_TEST_EXISTS);

		fprintf(stderr, "run %u of the %s kernel%s\n", number, side_names[side],
			kept ? ": kept from before" : "");
		if ((!kept && !make_run(options->record[side], stem, path, error)) ||
		    !runs_add(runs, side, path, error)) {
			*failed = side;
			return false;
		}
	}
	return true;
}

static unsigned next_look(unsigned look)
{
	return look + look / 2;
}

static unsigned count_looks(uint64_t max_runs)
{
	unsigned looks = 1;

	for (unsigned look = FIRST_LOOK; look < max_runs; look = next_look(look))
		looks++;
	return looks;
}

struct verdict *series_run(const struct compare_options *options, struct runs *runs,
			   enum side *failed, GError **error)
{
	g_autofree char *folder = choose_folder(options, error), *finished = NULL;
	uint64_t start_ns = clock_now_ns();
	OWNED(verdict) verdict = NULL;

	*failed = SIDE_COUNT;
	if (!folder)
		return NULL;
	cli_say("the runs are kept in %s", folder);
	for (unsigned number = 1, look = FIRST_LOOK;; number++) {
		uint64_t pair_start_ns = clock_now_ns();
		bool spent;

		if (!add_pair(options, folder, number, runs, failed, error))
			return NULL;
		spent = number == options->max_runs ||
			(options->max_time_ns &&
			 2 * clock_now_ns() - pair_start_ns - start_ns > options->max_time_ns);
		if (!spent && number != look && !runs->exact)
			continue;
		look = next_look(look);
		verdict_free(verdict);
		verdict = verdict_reach(runs, options->threshold, count_looks(options->max_runs));
		/*
		 * Exact counts that straddle the threshold would only spread further with more
		 * runs.
		 */
		if (spent || verdict->kind != VERDICT_INCONCLUSIVE || (runs->exact && number > 1))
			break;
	}
	finished = g_build_filename(folder, FINISHED_FILE, NULL);
	if (verdict->kind != VERDICT_INCONCLUSIVE)
		g_file_set_contents(finished, verdict_name(verdict->kind), -1, NULL);
	return g_steal_pointer(&verdict);
}
