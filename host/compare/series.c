#include "host/compare/series.h"

#include <errno.h>
#include <fcntl.h>
#include <stdio.h>

#include "host/base/child.h"
#include "host/base/clock.h"
#include "host/base/files.h"
#include "host/compare/fitness.h"
#include "x86/error.h"

/*
 * Fewer runs cannot name a function. Looks grow by half, as each one costs some of the error
 * budget.
 */
#define FIRST_LOOK 6
#define FINISHED_FILE "finished"

/* One that has given its answer is never added to, and nor is any if the inputs are in doubt. */
char *series_choose_folder(const char *parent, const char *checksum, bool in_doubt,
			   bool *passed_over, GError **error)
{
	for (unsigned number = 1;; number++) {
		g_autofree char *folder = g_strdup_printf("%s/%.10s-%u", parent, checksum, number);
		g_autofree char *finished = g_build_filename(folder, FINISHED_FILE, NULL);

		if (g_file_test(in_doubt ? folder : finished, G_FILE_TEST_EXISTS))
			continue;
		*passed_over = number > 1;
		if (g_mkdir_with_parents(folder, 0777) == 0)
			return g_steal_pointer(&folder);
		return fail_null(error, "cannot make '%s': %s\nName another folder with --dir.",
				 folder, g_strerror(errno));
	}
}

struct attempt {
	char *stem, *partial, *path;
	struct child record; /* has no arguments unless it was started */
};

static void attempt_clear(struct attempt *attempt)
{
	child_clear(&attempt->record);
	g_free(attempt->stem);
	g_free(attempt->partial);
	g_free(attempt->path);
}

static bool start_record(struct attempt *attempt, char *const *arguments, GError **error)
{
	g_autofree char *log_path = g_strconcat(attempt->stem, ".log", NULL);
	OWNED_FD log = open(log_path, O_WRONLY | O_CREAT | O_TRUNC | O_CLOEXEC, 0666);
	struct child *record = &attempt->record;

	if (log < 0)
		return fail(error, "cannot write '%s': %s", log_path, g_strerror(errno));
	unlink(attempt->partial);
	child_init(record, "/proc/self/exe");
	record->kind = CHILD_COMMAND;
	record->stream_fds[STDOUT_FILENO] = record->stream_fds[STDERR_FILENO] = log;
	child_add(record, "record");
	child_add(record, "--quiet");
	child_add(record, "--output=%s", attempt->partial);
	child_add(record, "--console=%s.console", attempt->stem);
	child_add_all(record, arguments);
	return child_spawn(record, NULL, NULL, error);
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

static bool check_run(const char *stem, const char *partial, int status, GError **error)
{
	g_autofree char *message = status ? last_message(stem) : NULL;
	OWNED(recording) recording = status ? NULL : recording_open(partial, error);

	if (status)
		return fail(error, "a run failed: %s", message);
	return recording && fitness_check(recording, error);
}

static bool begin(const struct series *series, enum side side, unsigned number,
		  struct attempt *attempt, GError **error)
{
	bool kept;

	attempt->stem = g_strdup_printf("%s/%s-%03u", series->folder, runs_side_name(side), number);
	attempt->partial = g_strconcat(attempt->stem, ".partial", NULL);
	attempt->path = g_strconcat(attempt->stem, ".data", NULL);
	kept = g_file_test(attempt->path, G_FILE_TEST_EXISTS);
	series->announce(side, number, kept);
	return kept || start_record(attempt, series->record[side], error);
}

static bool finish(struct attempt *attempt, GError **error)
{
	g_autoptr(GError) failure = NULL;

	if (!attempt->record.arguments)
		return true;
	if (!check_run(attempt->stem, attempt->partial, child_wait(&attempt->record), &failure))
		return fail(error, "%s\nIts output is in %s.log, and its console in %s.console.",
			    failure->message, attempt->stem, attempt->stem);
	return rename(attempt->partial, attempt->path) == 0 ||
	       fail(error, "cannot keep '%s': %s", attempt->path, g_strerror(errno));
}

/*
 * The side that goes first changes from pair to pair, so that a drift favours neither. Once the
 * counts have proved not to follow the host's load, the two run at once.
 */
static bool add_pair(const struct series *series, unsigned number, struct runs *runs,
		     enum side *failed, GError **error)
{
	bool at_once = number > 1 && runs->exact && g_get_num_processors() > 1;
	struct attempt attempts[SIDE_COUNT] = { 0 };
	bool added = true;

	for (unsigned turn = 0; added && turn < 2 * SIDE_COUNT; turn++) {
		bool second = at_once ? turn % 2 : turn / 2, ends = at_once ? turn / 2 : turn % 2;
		enum side side = number % 2 ? second : !second;
		struct attempt *attempt = &attempts[side];

		added = ends ? finish(attempt, error) &&
					runs_add(runs, side, attempt->path, error) :
			       begin(series, side, number, attempt, error);
		if (!added)
			*failed = side;
	}
	for (enum side side = 0; side < SIDE_COUNT; side++)
		attempt_clear(&attempts[side]);
	return added;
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

struct verdict *series_run(const struct series *series, struct runs *runs, enum side *failed,
			   GError **error)
{
	g_autofree char *finished = g_build_filename(series->folder, FINISHED_FILE, NULL);
	uint64_t start_ns = clock_now_ns();
	OWNED_FD lock = open(series->folder, O_RDONLY | O_CLOEXEC);
	OWNED(verdict) verdict = NULL;

	if (!files_lock(lock, series->folder, error))
		return NULL;
	for (unsigned number = 1, look = FIRST_LOOK;; number++) {
		uint64_t pair_start_ns = clock_now_ns();
		bool spent;

		if (!add_pair(series, number, runs, failed, error))
			return NULL;
		spent = number == series->max_runs ||
			(series->max_time_ns &&
			 2 * clock_now_ns() - pair_start_ns - start_ns > series->max_time_ns);
		if (!spent && number != look && !runs->exact)
			continue;
		look = next_look(look);
		verdict_free(verdict);
		verdict = verdict_reach(runs, series->threshold, count_looks(series->max_runs));
		/*
		 * Exact counts that straddle the threshold would only spread further with more
		 * runs.
		 */
		if (spent || verdict->kind != VERDICT_INCONCLUSIVE || (runs->exact && number > 1))
			break;
	}
	if (verdict->kind != VERDICT_INCONCLUSIVE)
		g_file_set_contents(finished, verdict_name(verdict->kind), -1, NULL);
	return g_steal_pointer(&verdict);
}
