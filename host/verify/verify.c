#include "host/verify/verify.h"

#include <math.h>

#include "base/clock.h"
#include "base/error.h"
#include "base/file.h"
#include "base/median.h"
#include "base/text.h"
#include "guest-agent/protocol.h"
#include "host/event/rate.h"
#include "host/report/report.h"
#include "host/session/run.h"
#include "vmm/probe.h"

#define ROUND_NS "400000000"
#define TIMEOUT_NS (900 * NS_PER_S)

/* In percent. The split may also be off by this many standard errors. */
#define SPLIT_SLACK 1.0
#define SPLIT_ERRORS 4.5
#define MOST_TRUNCATED 0.5
#define MOST_LATE 1.0
#define COUNTER_SLACK 2.0
#define MOST_SLOWDOWN 10.0

/* By a part of a function's name, which differs among kernels. The first that matches counts. */
static const struct {
	const char *function;
	double percent;
} parts[] = { { "readv", 20 }, { "pread64", 30 }, { "sys_read", 50 } };

#define PART_COUNT G_N_ELEMENTS(parts)

struct evidence {
	const struct verification *verification;
	const struct profile *profile;
	struct tally parts[PART_COUNT];
	struct tally work;
	uint64_t guest_cycles;
	double slowdown; /* in percent: the median of the rounds */
};

G_GNUC_PRINTF(4, 5)
static void say(const struct evidence *evidence, const char *topic, enum check_outcome verdict,
		const char *format, ...)
{
	g_autofree char *text = TEXT_OF_ARGUMENTS(format);

	evidence->verification->found(evidence->verification->context, topic, verdict, text);
}

static enum check_outcome judge(bool right)
{
	return right ? CHECK_RIGHT : CHECK_WRONG;
}

/* The outermost kernel function that belongs to one, or PART_COUNT. */
static unsigned part_of(const struct calltree *tree, uint32_t index)
{
	unsigned found = PART_COUNT;

	for (; index; index = calltree_node(tree, index)->parent) {
		const struct profile_function *function = calltree_node(tree, index)->function;

		for (unsigned part = PART_COUNT; part-- > 0;)
			if (function->kind == FUNCTION_KERNEL &&
			    strcasestr(function->name, parts[part].function))
				found = part;
	}
	return found;
}

static void sum_parts(struct evidence *evidence)
{
	const struct calltree *tree = &evidence->profile->tree;

	for (uint32_t index = 1; index < tree->nodes->len; index++) {
		unsigned part = part_of(tree, index);

		if (part == PART_COUNT)
			continue;
		tally_add(&evidence->parts[part], calltree_node(tree, index)->self);
		tally_add(&evidence->work, calltree_node(tree, index)->self);
	}
}

static bool read_rounds(struct evidence *evidence, const char *output, GError **error)
{
	double ratios[VERIFY_ROUNDS];
	char *rest = (char *)output;

	for (unsigned round = 0; round < VERIFY_ROUNDS; round++) {
		uint64_t plain_ns = g_ascii_strtoull(rest, &rest, 10);
		uint64_t sampled_ns = g_ascii_strtoull(rest, &rest, 10);

		evidence->guest_cycles += g_ascii_strtoull(rest, &rest, 10);
		if (!plain_ns || !sampled_ns)
			return fail(error, "the guest did not finish the known work");
		ratios[round] = (double)sampled_ns / (double)plain_ns;
	}
	evidence->slowdown = 100 * (median_of(ratios, VERIFY_ROUNDS) - 1);
	return true;
}

static void check_split(const struct evidence *evidence)
{
	double samples = (double)MAX(evidence->work.samples, 1), percents[PART_COUNT];
	double slack = SPLIT_SLACK + SPLIT_ERRORS * 50 / sqrt(samples);
	bool right = evidence->work.samples > evidence->profile->all.samples / 2;

	for (unsigned part = 0; part < PART_COUNT; part++) {
		percents[part] = text_percent(evidence->parts[part].weight, evidence->work.weight);
		right = right && fabs(percents[part] - parts[part].percent) <= slack;
	}
	say(evidence, "split", judge(right),
	    "%.1f/%.1f/%.1f%% for 50/30/20, by %s samples; %.1f points are allowed", percents[2],
	    percents[1], percents[0], text_count(evidence->work.samples).text, slack);
}

static void check_stacks(const struct evidence *evidence)
{
	const struct profile *profile = evidence->profile;
	struct stack_counts stacks = profile_count_stacks(profile->stops);
	uint64_t complete = stacks.complete,
		 truncated = stacks.truncated - profile->stops[UNWIND_LATE];
	double percent = text_percent(truncated, complete + truncated);
	double late = text_percent(profile->losses[LOSS_LATE], profile->all.samples);

	say(evidence, "whole stacks", judge(complete && percent <= MOST_TRUNCATED),
	    "%s of %s are truncated", text_count(truncated).text,
	    text_count(complete + truncated).text);
	say(evidence, "late samples", judge(late <= MOST_LATE), "%.2f%%", late);
}

static void check_counter(const struct evidence *evidence)
{
	double percent = text_percent(evidence->work.weight, evidence->guest_cycles);

	if (strcmp(evidence->profile->event->used, "cycles") != 0)
		say(evidence, "guest's counter", CHECK_NOT_JUDGED, "needs hardware events");
	else if (!evidence->guest_cycles)
		say(evidence, "guest's counter", CHECK_NOT_JUDGED, "the guest has no virtual PMU");
	else
		say(evidence, "guest's counter", judge(fabs(percent - 100) <= COUNTER_SLACK),
		    "the samples weigh %.1f%% of the cycles that the guest counted", percent);
}

bool verify_profile(const struct profile *profile, const char *output, bool is_slow,
		    const struct verification *verification, GError **error)
{
	struct evidence evidence = { .verification = verification, .profile = profile };
	g_autoptr(GString) header = g_string_new(NULL);

	if (!read_rounds(&evidence, output, error))
		return false;
	sum_parts(&evidence);
	report_header(header, profile);
	say(&evidence, "run", CHECK_NOT_JUDGED, "%son %s, with Linux %s", header->str,
	    profile->facts->host.cpu, profile->facts->host.release);
	check_split(&evidence);
	check_stacks(&evidence);
	check_counter(&evidence);
	say(&evidence, "slowdown",
	    is_slow ? CHECK_NOT_JUDGED : judge(evidence.slowdown <= MOST_SLOWDOWN),
	    "%.1f%% at the default rate%s", evidence.slowdown,
	    is_slow ? "; this CPU or its exits are emulated" : "");
	return true;
}

/* The known work has too few branches to show what a flush of their predictor costs. */
static void tell_flush(const struct verification *verification, struct sample_cost cost,
		       struct probe_jumps jumps)
{
	uint64_t lost_ns = jumps.exit_ns + jumps.first_ns - MIN(jumps.second_ns, jumps.first_ns);

	say(&(struct evidence){ .verification = verification }, "branch predictor",
	    CHECK_NOT_JUDGED,
	    "%s jumps take %.1f µs just after a sample's exit, and %.1f µs the next time\n"
	    "with the exit that is %.2f%% of the time at the default rate; the host %s",
	    text_count(PROBE_JUMPS).text, (double)jumps.first_ns / NS_PER_US,
	    (double)jumps.second_ns / NS_PER_US,
	    text_percent(lost_ns * rate_default_hz(cost), NS_PER_S),
	    rate_is_flushed(cost) ? "flushes it against VMSCAPE" : "reports no flush");
}

static bool run_known_work(struct run_options *options, struct sample_cost *cost,
			   struct probe_jumps *jumps, GError **error)
{
	static char *timer[] = { "timer", NULL };
	OWNED(run) run = run_prepare(options, error);
	struct session_result result = { 0 };
	bool done;

	/* The model gives the same on every host, and would say nothing of this one. */
	if (run && (run->plan.events[0].class->traits & TRAIT_MODELLED)) {
		run_free(run);
		options->events = timer;
		run = run_prepare(options, error);
	}
	if (!run)
		return false;
	*cost = run->guest->sample_cost;
	/* The probe comes before the run, whose seccomp filter forbids creating another VM. */
	done = (cost->exit == SAMPLE_EXIT_NONE || probe_predictor(jumps, error)) &&
	       run_execute(run, NULL, NULL, &result, error);
	if (done && (result.end != SESSION_COMMAND_ENDED || result.code))
		done = fail(error, "the known work did not finish: %s\n%s",
			    result.reason ?: session_end_name(result.end), result.console_tail);
	session_result_clear(&result);
	return done;
}

bool verify_host(const char *kernel, const struct verification *verification, GError **error)
{
	OWNED_FD output_fd = file_in_memory("output", (struct bytes){ 0 }, error);
	OWNED(recording_file) file = recording_file_new(NULL);
	struct run_options options = {
		.kernel = (char *)kernel,
		.events = (char *[]){ "cycles", NULL },
		.timeout_ns = TIMEOUT_NS,
		.launch = { .cpus = 1, .command = (char *[]){ VERIFY_PROGRAM, ROUND_NS, NULL } },
		.recording = file,
		.output_fd = output_fd,
	};
	OWNED(profile) profile = profile_new();
	OWNED(recording) recording = NULL;
	char output[64 * VERIFY_ROUNDS] = "";
	struct probe_jumps jumps = { 0 };
	struct sample_cost cost;
	bool is_emulated;

	if (output_fd < 0 || !run_known_work(&options, &cost, &jumps, error) ||
	    !(recording = recording_open(recording_file_handle(file), error)) ||
	    !profile_add(profile, recording, &(struct profile_options){ 0 }, error))
		return false;
	profile_finish(profile);
	is_emulated = cost.exit == SAMPLE_EXIT_NONE;
	if (pread(output_fd, output, sizeof(output) - 1, 0) < 0)
		return fail(error, "cannot read the known work's output: %s", g_strerror(errno));
	if (!verify_profile(profile, output, is_emulated || cost.exit_ns >= RATE_SLOW_EXIT_NS,
			    verification, error))
		return false;
	if (!is_emulated)
		tell_flush(verification, cost, jumps);
	return true;
}
