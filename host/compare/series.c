#include "host/compare/series.h"

#include <fcntl.h>
#include <inttypes.h>
#include <stdio.h>

#include "base/child.h"
#include "base/clock.h"
#include "base/error.h"
#include "host/compare/fitness.h"
#include "host/compare/paths.h"
#include "host/event/names.h"
#include "host/output/destination.h"
#include "host/output/file_rule.h"
#include "host/profile/data.h"

/*
 * A look is a test of the runs so far. The first comes once there are enough to name a function.
 * Each look adds to the chance of a false alarm, so the next waits for half as many runs again.
 */
#define FIRST_LOOK 6
#define FIRST_LOOK_AT_COUNTS 2

/* Marks a folder whose runs gave a verdict, and holds the threshold that it was for. */
#define FINISHED_FILE "finished"

#define CHECKSUM_DIGITS 10
#define TRANSFERS_PERIOD 50

static char *name_folder(const struct series *series, unsigned number)
{
	return g_strdup_printf("%s/%.*s-%.*s-%u", series->parent, CHECKSUM_DIGITS,
			       series->checksums[SIDE_BASE] ?: "base", CHECKSUM_DIGITS,
			       series->checksums[SIDE_NEW] ?: "new", number);
}

static char *describe_answer(const struct series *series)
{
	return g_strdup_printf("%g%%\n", 100 * series->threshold);
}

/* If runs that vary have answered this very question, the user who asks again wants new runs. */
static bool has_answered(const struct series *series, const char *folder)
{
	g_autofree char *path = g_build_filename(folder, FINISHED_FILE, NULL), *text = NULL;
	g_autofree char *answer = describe_answer(series);

	return g_file_get_contents(path, &text, NULL, NULL) && strcmp(text, answer) == 0;
}

bool series_choose_folder(struct series *series, bool *passed_over, GError **error)
{
	bool is_known = series->checksums[SIDE_BASE] && series->checksums[SIDE_NEW];
	g_autofree char *last = NULL;

	for (unsigned number = 1;; number++) {
		series->folder = name_folder(series, number);
		if (!g_file_test(series->folder, G_FILE_TEST_EXISTS))
			break;
		g_free(last);
		last = series->folder;
	}
	if (last && is_known && !has_answered(series, last)) {
		g_free(series->folder);
		series->folder = g_steal_pointer(&last);
	}
	*passed_over = last;
	return g_mkdir_with_parents(series->folder, 0777) == 0 ||
	       fail(error, "cannot make '%s': %s\nName another folder with --dir.", series->folder,
		    g_strerror(errno));
}

static bool is_reusable(const char *path)
{
	OWNED(recording) recording = recording_open(path, NULL);

	return recording && !recording->damage &&
	       fitness_repeats(recording->facts, recording_event(recording, 0)->traits);
}

static bool link_file(const char *from_stem, const char *to_stem, const char *suffix)
{
	g_autofree char *from = g_strconcat(from_stem, suffix, NULL);
	g_autofree char *to = g_strconcat(to_stem, suffix, NULL);

	return link(from, to) == 0;
}

/*
 * Takes a run from another comparison in which this side was the same. That is only for a run that
 * repeats: others must take turns, or a change of the host's speed would pass for the kernel's.
 */
static bool adopt_run(const struct series *series, enum side side, const char *stem)
{
	g_autoptr(GDir) parent =
		series->checksums[side] ? g_dir_open(series->parent, 0, NULL) : NULL;
	g_autofree char *file = g_path_get_basename(stem);

	for (const char *name; parent && (name = g_dir_read_name(parent));) {
		g_autofree char *other = g_build_filename(series->parent, name, file, NULL);
		g_autofree char *path = g_strconcat(other, ".data", NULL);
		g_auto(GStrv) parts = g_strsplit(name, "-", -1);

		if (g_strv_length(parts) == SIDE_COUNT + 1 &&
		    strncmp(parts[side], series->checksums[side], CHECKSUM_DIGITS) == 0 &&
		    is_reusable(path) && link_file(other, stem, ".data")) {
			link_file(other, stem, ".log");
			link_file(other, stem, ".console");
			return true;
		}
	}
	return false;
}

/* What one run is to be. */
struct order {
	unsigned number;
	/* These are NULL for a run that is judged. */
	const char *purpose, *label; /* for the user, and for the names of files */
	const char *option;	     /* of record */
	const char *replaced; /* a regular expression for the user's options that it replaces */
};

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

/*
 * A run outlives a comparison that is interrupted, until it has stopped its guest and closed its
 * files. It inherits the lock on its log, so the run that takes its place waits for that.
 */
static bool start_record(struct attempt *attempt, struct order order, char *const *arguments,
			 GError **error)
{
	g_autofree char *log_path = g_strconcat(attempt->stem, ".log", NULL);
	struct child *record = &attempt->record;
	OWNED_FD log = -1;

	if (!file_wait_until_unlocked(log_path, error))
		return false;
	log = destination_open_live(log_path, error);
	if (log < 0 || !destination_restart(log, log_path, error))
		return false;
	unlink(attempt->partial);
	child_init(record, "/proc/self/exe");
	record->kind = CHILD_COMMAND;
	record->stream_fds[STDOUT_FILENO] = record->stream_fds[STDERR_FILENO] = log;
	child_add(record, "%s", *arguments++);
	child_add(record, "--quiet");
	child_add(record, "--output=%s", attempt->partial);
	child_add(record, "--console=%s.console", attempt->stem);
	child_add(record, "--layout=%u", order.number);
	if (order.option)
		child_add(record, "%s", order.option);
	for (; strcmp(*arguments, "--") != 0; arguments++)
		if (!order.replaced ||
		    !g_regex_match_simple(order.replaced, *arguments, G_REGEX_RAW, 0))
			child_add(record, "%s", *arguments);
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

static bool check_run(struct attempt *attempt, GError **error)
{
	int status = child_wait(&attempt->record);
	OWNED(recording) recording = status ? NULL : recording_open(attempt->partial, error);

	if (status) {
		g_autofree char *message = attempt->record.killer ?
						   child_last_words(&attempt->record) :
						   last_message(attempt->stem);

		return fail(error, "a run failed: %s", message);
	}
	return recording && fitness_check(recording, error);
}

static bool begin(const struct series *series, enum side side, struct order order,
		  struct attempt *attempt, GError **error)
{
	g_autofree char *run = order.purpose ? g_strdup_printf("a run for the %s", order.purpose) :
					       g_strdup_printf("run %u", order.number);
	bool kept;

	attempt->stem = g_strdup_printf("%s/%s-%s%03u", series->folder, runs_side_name(side),
					order.label ?: "", order.number);
	attempt->partial = g_strconcat(attempt->stem, ".partial", NULL);
	attempt->path = g_strconcat(attempt->stem, ".data", NULL);
	kept = g_file_test(attempt->path, G_FILE_TEST_EXISTS) ||
	       adopt_run(series, side, attempt->stem);
	series->announce(side, run, kept);
	return kept || start_record(attempt, order, series->record[side], error);
}

static bool finish(struct attempt *attempt, GError **error)
{
	g_autoptr(GError) failure = NULL;

	if (!attempt->record.arguments)
		return true;
	if (!check_run(attempt, &failure))
		return fail(error, "%s\nIts output is in %s.log, and its console in %s.console.",
			    failure->message, attempt->stem, attempt->stem);
	return rename(attempt->partial, attempt->path) == 0 ||
	       fail(error, "cannot keep '%s': %s", attempt->path, g_strerror(errno));
}

/*
 * The side that goes first changes from pair to pair, so that a drift favours neither. Once the
 * counts have proved not to follow the host's load, the two run at once.
 */
static bool add_pair(const struct series *series, struct order order, bool repeat,
		     struct runs *runs, enum side *failed, GError **error)
{
	bool at_once = repeat && g_get_num_processors() > 1;
	struct attempt attempts[SIDE_COUNT] = { 0 };
	bool added = true;

	for (unsigned turn = 0; added && turn < 2 * SIDE_COUNT; turn++) {
		bool second = at_once ? turn % 2 : turn / 2, ends = at_once ? turn / 2 : turn % 2;
		enum side side = order.number % 2 ? second : !second;
		struct attempt *attempt = &attempts[side];

		added = ends ? finish(attempt, error) &&
					runs_add(runs, side, attempt->path, error) :
			       begin(series, side, order, attempt, error);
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

static unsigned count_looks(unsigned first, uint64_t max_runs)
{
	unsigned looks = 1;

	for (unsigned look = first; look < max_runs; look = next_look(look))
		looks++;
	return looks;
}

/* Probes would disturb the runs that are judged, so the waits get a pair of their own. */
static void explain_wait(const struct series *series, struct runs *runs, struct verdict *verdict)
{
	const char *events = runs->traits & TRAIT_REPEATABLE ? "--event=" MODELLED_PREFIX
							       "cycles," EVENT_OFF_CPU :
							       "--event=" EVENT_OFF_CPU;
	const struct order order = { 1, "waits", "waits-", events, "^--event=" };
	OWNED(runs) waits = runs_new_for_event(runs, EVENT_OFF_CPU);
	g_autoptr(GError) error = NULL;
	enum side failed;

	if (add_pair(series, order, runs->repeat, waits, &failed, &error))
		verdict_explain_wait(verdict, g_steal_pointer(&waits));
	else
		runs_warn(runs, "the longer wait is not named: %s",
			  g_strdelimit(error->message, "\n", ' '));
}

/* Runs repeat, so this pair has the very transfers that the judged runs had. */
static void explain_transfers(const struct series *series, struct runs *runs,
			      struct verdict *verdict)
{
	g_autofree char *event =
		g_strconcat(DATA_TRANSFERS_EVENT, strchr(runs->event->used, ':'), NULL);
	g_autofree char *option = g_strdup_printf("--event=%s,=%d", event, TRANSFERS_PERIOD);
	const struct order order = { 1, "line transfers", "transfers-", option,
				     "^--(event|period|freq)=" };
	OWNED(runs) transfers = runs_new_for_event(runs, event);
	g_autoptr(GError) error = NULL;
	enum side failed;

	if (!add_pair(series, order, runs->repeat, transfers, &failed, &error) ||
	    !transfers_explain(runs, verdict, transfers, &error))
		runs_warn(runs, "the run for the line transfers failed: %s",
			  g_strdelimit(error->message, "\n", ' '));
}

/* So many stacks would slow the runs that are judged, and a pass needs none of them. */
static void explain_paths(const struct series *series, struct runs *runs, struct verdict *verdict,
			  uint64_t period)
{
	g_autofree char *label = g_strdup_printf("paths-%" PRIu64 "-", period);
	g_autofree char *option =
		g_strdup_printf("--event=%s,=%" PRIu64, runs->event->used, period);
	const struct order order = { 1, "paths", label, option, "^--(event|period|freq)=" };
	OWNED(runs) denser = runs_new_for_event(runs, runs->event->used);
	g_autoptr(GError) error = NULL;
	enum side failed;

	if (add_pair(series, order, runs->repeat, denser, &failed, &error))
		paths_replace(runs, verdict, denser);
	else
		runs_warn(runs, "the run for the paths failed: %s",
			  g_strdelimit(error->message, "\n", ' '));
}

struct verdict *series_run(const struct series *series, struct runs *runs, enum side *failed,
			   GError **error)
{
	g_autofree char *finished = g_build_filename(series->folder, FINISHED_FILE, NULL);
	g_autofree char *answer = describe_answer(series);
	uint64_t start_ns = clock_now_ns();
	OWNED_FD lock = open(series->folder, O_RDONLY | O_CLOEXEC);
	OWNED(verdict) verdict = NULL;
	bool spent = false, is_late = false;
	uint64_t period;

	if (!file_lock(lock, series->folder, error))
		return NULL;
	for (unsigned number = 1; !spent && !(verdict && verdict->is_settled); number++) {
		uint64_t pair_start_ns = clock_now_ns();
		unsigned first_look;

		if (!add_pair(series, (struct order){ .number = number },
			      number > 1 && runs->repeat, runs, failed, error))
			return NULL;
		first_look = runs->repeat ? FIRST_LOOK_AT_COUNTS : FIRST_LOOK;
		is_late = series->max_time_ns &&
			  2 * clock_now_ns() - pair_start_ns - start_ns > series->max_time_ns;
		spent = number == series->max_runs || is_late;
		if (!spent &&
		    count_looks(first_look, number + 1) == count_looks(first_look, number))
			continue;
		verdict_free(verdict);
		verdict = verdict_reach(runs, series->threshold,
					count_looks(first_look, series->max_runs), spent);
	}
	if (verdict->waits_longer)
		explain_wait(series, runs, verdict);
	if (transfers_may_explain(runs, verdict) && !is_late)
		explain_transfers(series, runs, verdict);
	period = paths_shorter_period(runs, verdict);
	if (period && !is_late)
		explain_paths(series, runs, verdict, period);
	if (verdict->kind != VERDICT_INCONCLUSIVE && !runs->repeat)
		g_file_set_contents(finished, answer, -1, NULL);
	return g_steal_pointer(&verdict);
}
