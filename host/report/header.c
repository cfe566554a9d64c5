#include <inttypes.h>

#include "base/clock.h"
#include "base/text.h"
#include "host/profile/estimate.h"
#include "host/report/report.h"

void report_paragraph(GString *out, const char *prefix, const char *text)
{
	g_auto(GStrv) lines = g_strsplit(text, "\n", -1);

	for (char **line = lines; *line; line++) {
		g_autofree char *safe = text_escape(*line);

		if (**line)
			g_string_append_printf(out, "%s%s\n", line == lines ? prefix : "  ", safe);
	}
}

static const char *describe_exactness(const struct profile *profile)
{
	const char *inlined_calls = info_string(profile->event, "/inlined_calls");

	if (strcmp(inlined_calls, "missing") == 0)
		return "(a lower bound)";
	if (*inlined_calls)
		return "(all calls that are not inlined)";
	return profile->estimates ? "(counted)" : "(exact)";
}

static void describe_run(GString *out, const struct profile *profile)
{
	const char *requested = info_string(profile->event, "/requested");
	uint64_t vcpus = info_number(profile->info, "/vcpus"),
		 hz = info_number(profile->event, "/hz");
	g_autoptr(GString) line = g_string_new(NULL);

	g_string_printf(line, "%s · %s · %" PRIu64 " vCPU%s · %s ",
			info_string(profile->info, "/kernel/release"),
			info_string(profile->info, "/accel"), vcpus, text_plural(vcpus),
			info_string(profile->event, "/used"));
	if (hz)
		g_string_append_printf(line, "at %s%" PRIu64 " Hz",
				       info_get(profile->info, "/attach/max_pause") ? "up to " : "",
				       hz);
	else if (info_get(profile->event, "/exact") && info_number(profile->event, "/period") <= 1)
		g_string_append(line, describe_exactness(profile));
	else
		g_string_append_printf(line, "every %s",
				       text_count(info_number(profile->event, "/period")).text);
	if (info_get(profile->event, "/fallback"))
		g_string_append_printf(line, " (in place of '%s')", requested);
	if (profile->recordings > 1)
		g_string_append_printf(line, " · %u recordings", profile->recordings);
	report_paragraph(out, "", g_strdelimit(line->str, "\n", ' '));
}

/* Never rounds up to a whole that was not reached. */
static double percent_below(uint64_t part, uint64_t whole)
{
	return (double)(uint64_t)(text_percent(part, whole) * 10) / 10;
}

static bool lacks_stacks(const struct profile *profile)
{
	return strcmp(info_string(profile->info, "/attach/mode"), "no-stacks") == 0;
}

static bool has_model_clock(const struct profile *profile)
{
	return strcmp(info_string(profile->info, "/clock"), "model") == 0;
}

static void describe_probes(GString *out, const struct profile *profile)
{
	uint64_t functions = info_number(profile->info, "/probes/functions");
	uint64_t hits = info_number(profile->info, "/probes/hits");

	g_string_append_printf(out, "%s function%s probed · %s hit%s ", text_count(functions).text,
			       text_plural(functions), text_count(hits).text, text_plural(hits));
	if (has_model_clock(profile))
		g_string_append(out, "took none of the guest's time\n");
	else
		g_string_append_printf(out, "held the guest for %.1f ms\n",
				       (double)info_number(profile->info, "/probes/cost_ns") /
					       (double)NS_PER_MS);
}

static void describe_attachment(GString *out, const struct profile *profile)
{
	g_autofree char *domain = text_escape(info_string(profile->info, "/attach/domain"));
	uint64_t watched_ns = info_number(profile->info, "/pauses/watched_ns");

	if (lacks_stacks(profile)) {
		g_string_append_printf(out,
				       "%s without stacks, by perf events · never paused · "
				       "no tasks, idle time or interrupt state\n",
				       domain);
		return;
	}
	if (strcmp(info_string(profile->info, "/attach/mode"), "traced") == 0) {
		g_string_append_printf(
			out, "%s with stacks, by ptrace · never paused · each vCPU held %.1f%%\n",
			domain,
			text_percent(info_number(profile->info, "/pauses/total_ns"), watched_ns));
		return;
	}
	g_string_append_printf(
		out, "%s with stacks, by gdb stub · paused %.1f%%", domain,
		text_percent(info_number(profile->info, "/pauses/total_ns"), watched_ns));
	if (watched_ns)
		g_string_append_printf(out, " · %.0f stops/s, longest %.1f ms",
				       (double)info_number(profile->info, "/pauses/count") *
					       (double)NS_PER_S / (double)watched_ns,
				       (double)info_number(profile->info, "/pauses/longest_ns") /
					       (double)NS_PER_MS);
	g_string_append_c(out, '\n');
}

static void describe_stacks(GString *out, const struct profile *profile)
{
	const struct {
		const char *name;
		const uint64_t *stops;
	} sides[] = { { "kernel", profile->stops }, { "user", profile->user_stops } };
	const char *lead = " · stacks complete:";

	for (size_t i = 0; i < G_N_ELEMENTS(sides); i++) {
		uint64_t complete = 0, stacks = 0;

		for (enum unwind_stop stop = UNWIND_NONE + 1; stop < UNWIND_STOP_COUNT; stop++) {
			stacks += sides[i].stops[stop];
			complete += unwind_is_complete(stop) ? sides[i].stops[stop] : 0;
		}
		if (!stacks)
			continue;
		g_string_append_printf(out, "%s %s %.1f%%", lead, sides[i].name,
				       percent_below(complete, stacks));
		lead = ",";
	}
}

static void describe_steal(GString *out, const struct profile *profile)
{
	uint64_t rest = profile->all.weight - profile->states[SAMPLE_STEAL].weight;
	double percent = text_percent(profile->steal.weight, profile->steal.weight + rest);

	if (percent >= 0.05)
		g_string_append_printf(out,
				       "Steal: %.1f%% of vCPU time, lost to a busy host and left "
				       "out of all shares\n",
				       percent);
}

static void describe_samples(GString *out, const struct profile *profile)
{
	g_string_append_printf(out, "%s sample%s", text_count(profile->all.samples).text,
			       text_plural(profile->all.samples));
	if (profile->passed_over)
		g_string_append_printf(
			out, " of %s",
			text_count(profile->all.samples + profile->passed_over).text);
	if (profile->sampled_ns)
		g_string_append_printf(out,
				       profile->sampled_ns < NS_PER_S ? " in %.2g s" : " in %.1f s",
				       (double)profile->sampled_ns / (double)NS_PER_S);
	g_string_append_printf(out, " · %s lost",
			       profile_lost(profile) ? text_count(profile_lost(profile)).text :
						       "none");
	describe_stacks(out, profile);
	if (profile->unknown.samples)
		g_string_append_printf(out, " · %s unresolved",
				       text_count(profile->unknown.samples).text);
	if (profile_running_weight(profile) && !lacks_stacks(profile) &&
	    !info_get(profile->event, "/exact"))
		g_string_append_printf(
			out, " · interrupts off %s%.1f%%",
			estimate_is(profile, ESTIMATE_CONTEXTS) ? "~" : "",
			text_percent(profile->irqs_off.weight, profile_running_weight(profile)));
	g_string_append_c(out, '\n');
}

static void describe_cpu(GString *out, const struct profile *profile)
{
	g_autofree char *cpu = text_escape(info_string(profile->info, "/kernel/cpu"));

	if (*cpu && strcmp(info_string(profile->info, "/accel"), "tcg") == 0)
		g_string_append_printf(out, "Emulated CPU: %s%s\n", cpu,
				       profile->traits & TRAIT_MODELLED ?
					       " · costs and times are a model's" :
				       has_model_clock(profile) ? " · times are a model's" :
								  "");
}

static void describe_fields(GString *out, const struct profile *profile)
{
	g_autofree char *filter = text_escape(info_string(profile->info, "/filter"));
	g_autofree char *weight = text_escape(profile->weight ?: "");

	if (*filter)
		g_string_append_printf(out, "Recorded with --filter '%s'\n", filter);
	if (*weight)
		g_string_append_printf(out, "Weighed by %s: %s in all\n", weight,
				       text_count(profile->all.weight).text);
}

void report_header(GString *out, const struct profile *profile)
{
	describe_run(out, profile);
	describe_samples(out, profile);
	describe_fields(out, profile);
	describe_steal(out, profile);
	describe_cpu(out, profile);
	estimate_describe(out, profile);
	if (info_get(profile->info, "/attach"))
		describe_attachment(out, profile);
	if (info_get(profile->info, "/probes"))
		describe_probes(out, profile);
	if (profile->losses[LOSS_LATE])
		g_string_append_printf(
			out, "%s samples have no stack: the vCPU had moved on from the overflow\n",
			text_count(profile->losses[LOSS_LATE]).text);
	if (profile->losses[LOSS_THROTTLED])
		g_string_append_printf(out,
				       "The host throttled the event %s times, which leaves gaps: "
				       "lower the rate\n",
				       text_count(profile->losses[LOSS_THROTTLED]).text);
	if (info_ended_badly(profile->info))
		g_string_append_printf(out, "The %srun ended in a %s\n",
				       profile->recordings > 1 ? "first " : "",
				       info_string(profile->info, "/end"));
}

const char *report_stand_in(const char *used, unsigned traits)
{
	return traits & TRAIT_TIMER ? "the timer" : used;
}

void report_notes(GString *out, const struct profile *profile)
{
	json_object *notes = info_get(profile->info, "/notes");
	g_autofree char *fallback = g_strdup_printf(
		"%s stands in for '%s': %s",
		report_stand_in(info_string(profile->event, "/used"), profile->traits),
		info_string(profile->event, "/requested"),
		info_string(profile->event, "/fallback"));

	if (info_get(profile->event, "/fallback"))
		report_paragraph(out, "Note: ", fallback);
	for (size_t i = 0; i < info_length(profile->info, "/notes"); i++)
		report_paragraph(out,
				 "Note: ", info_string(json_object_array_get_idx(notes, i), ""));
}
