#include <inttypes.h>

#include "base/clock.h"
#include "base/text.h"
#include "host/profile/estimate.h"
#include "host/report/report.h"

void report_paragraph(GString *out, const char *prefix, const char *text)
{
	g_auto(GStrv) lines = g_strsplit(text, "\n", -1);

	for (char **line = lines; *line; line++)
		if (**line)
			text_append_escaped(out, "%s%s\n", line == lines ? prefix : "  ", *line);
}

static const char *describe_exactness(const struct profile *profile)
{
	if (profile->event->inlined_calls == INLINED_CALLS_MISSING)
		return "(a lower bound)";
	if (profile->event->inlined_calls != INLINED_CALLS_NONE)
		return "(all calls that are not inlined)";
	return profile->estimates ? "(counted)" : "(exact)";
}

static void describe_run(GString *out, const struct profile *profile)
{
	const char *requested = profile->event->requested;
	uint64_t vcpus = profile->facts->vcpus, hz = profile->event->hz;
	g_autoptr(GString) line = g_string_new(NULL);

	g_string_printf(line, "%s · %s · %" PRIu64 " vCPU%s · %s ", profile->facts->kernel.release,
			profile->facts->accel, vcpus, text_plural(vcpus), profile->event->used);
	if (hz)
		g_string_append_printf(line, "at %s%" PRIu64 " Hz",
				       profile->facts->attach.max_pause > 0 ? "up to " : "", hz);
	else if (profile->event->exact && profile->event->period <= 1)
		g_string_append(line, describe_exactness(profile));
	else
		g_string_append_printf(line, "every %s", text_count(profile->event->period).text);
	if (*profile->event->fallback)
		g_string_append_printf(line, " (in place of '%s')", requested);
	if (profile->recordings > 1)
		g_string_append_printf(line, " · %u recordings", profile->recordings);
	report_paragraph(out, "", g_strdelimit(line->str, "\n", ' '));
}

/* Rounded down, so that 100% means all. */
static double percent_complete(struct stack_counts stacks)
{
	double percent = text_percent(stacks.complete, stacks.complete + stacks.truncated);

	return (double)(uint64_t)(percent * 10) / 10;
}

static void describe_probes(GString *out, const struct profile *profile)
{
	uint64_t functions = profile->facts->probes.functions;
	uint64_t hits = profile->facts->probes.hits;

	g_string_append_printf(out, "%s function%s probed · %s hit%s ", text_count(functions).text,
			       text_plural(functions), text_count(hits).text, text_plural(hits));
	if (profile->facts->times_are_modelled)
		g_string_append(out, "took none of the guest's time\n");
	else
		g_string_append_printf(out, "held the guest for %.1f ms\n",
				       (double)profile->facts->probes.cost_ns / (double)NS_PER_MS);
}

static void describe_attachment(GString *out, const struct run_facts *facts)
{
	const struct pause_facts *pauses = &facts->pauses;
	double percent = text_percent(pauses->total_ns, pauses->watched_ns);

	text_append_escaped(out, "%s ", facts->attach.domain);
	if (facts->sample_pause == ATTACH_PAUSES_NOTHING)
		g_string_append(out, "without stacks, by perf events · never paused · no tasks, "
				     "idle time or interrupt state");
	else if (facts->sample_pause == ATTACH_PAUSES_VCPU)
		g_string_append_printf(
			out, "with stacks, by ptrace · never paused · each vCPU held %.1f%%",
			percent);
	else
		g_string_append_printf(out, "with stacks, by gdb stub · paused %.1f%%", percent);
	if (facts->sample_pause == ATTACH_PAUSES_GUEST && pauses->watched_ns)
		g_string_append_printf(out, " · %.0f stops/s, longest %.1f ms",
				       (double)pauses->count * NS_PER_S /
					       (double)pauses->watched_ns,
				       (double)pauses->longest_ns / NS_PER_MS);
	g_string_append_c(out, '\n');
}

static void describe_stacks(GString *out, const struct profile *profile)
{
	struct stack_counts kernel = profile_count_stacks(profile->stops),
			    user = profile_count_stacks(profile->user_stops);
	const char *lead = " · stacks complete:";

	if (kernel.complete || kernel.truncated) {
		g_string_append_printf(out, "%s kernel %.1f%%", lead, percent_complete(kernel));
		lead = ",";
	}
	if (user.complete || user.truncated)
		g_string_append_printf(out, "%s user %.1f%%", lead, percent_complete(user));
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
	if (profile->passed_over.samples)
		g_string_append_printf(
			out, " of %s",
			text_count(profile->all.samples + profile->passed_over.samples).text);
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
	if (profile_running_weight(profile) && !profile->facts->lacks_guest_state &&
	    !profile->event->exact)
		g_string_append_printf(
			out, " · interrupts off %s%.1f%%",
			estimate_is(profile, ESTIMATE_CONTEXTS) ? "~" : "",
			text_percent(profile->irqs_off.weight, profile_running_weight(profile)));
	g_string_append_c(out, '\n');
}

void report_header(GString *out, const struct profile *profile)
{
	const struct run_facts *facts = profile->facts;
	const char *modelled = facts->times_are_modelled ? " · times are a model's" : "";

	describe_run(out, profile);
	describe_samples(out, profile);
	if (*facts->filter)
		text_append_escaped(out, "Recorded with --filter '%s'\n", facts->filter);
	if (profile->weight && *profile->weight)
		text_append_escaped(out, "Weighed by %s: %s in all\n", profile->weight,
				    text_count(profile->all.weight).text);
	describe_steal(out, profile);
	if (profile->traits & TRAIT_MODELLED)
		modelled = " · costs and times are a model's";
	if (*facts->kernel.cpu && facts->cpu_is_emulated)
		text_append_escaped(out, "Emulated CPU: %s%s\n", facts->kernel.cpu, modelled);
	estimate_describe(out, profile);
	if (facts->has_attach)
		describe_attachment(out, facts);
	if (facts->has_probes)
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
	if (facts->ended_badly)
		g_string_append_printf(out, "The %srun ended in a %s\n",
				       profile->recordings > 1 ? "first " : "", facts->end);
}

const char *report_stand_in(const char *used, unsigned traits)
{
	return traits & TRAIT_TIMER ? "the timer" : used;
}

void report_notes(GString *out, const struct profile *profile)
{
	g_autofree char *fallback = g_strdup_printf(
		"%s stands in for '%s': %s", report_stand_in(profile->event->used, profile->traits),
		profile->event->requested, profile->event->fallback);

	if (*profile->event->fallback)
		report_paragraph(out, "Note: ", fallback);
	for (char **note = profile->facts->notes; *note; note++)
		report_paragraph(out, "Note: ", *note);
}
