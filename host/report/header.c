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

static void describe_attachment(GString *out, const struct profile *profile)
{
	g_autofree char *domain = text_escape(profile->facts->attach.domain);
	uint64_t watched_ns = profile->facts->pauses.watched_ns;

	if (profile->facts->sample_pause == ATTACH_PAUSES_NOTHING) {
		g_string_append_printf(out,
				       "%s without stacks, by perf events · never paused · "
				       "no tasks, idle time or interrupt state\n",
				       domain);
		return;
	}
	if (profile->facts->sample_pause == ATTACH_PAUSES_VCPU) {
		g_string_append_printf(
			out, "%s with stacks, by ptrace · never paused · each vCPU held %.1f%%\n",
			domain, text_percent(profile->facts->pauses.total_ns, watched_ns));
		return;
	}
	g_string_append_printf(out, "%s with stacks, by gdb stub · paused %.1f%%", domain,
			       text_percent(profile->facts->pauses.total_ns, watched_ns));
	if (watched_ns)
		g_string_append_printf(out, " · %.0f stops/s, longest %.1f ms",
				       (double)profile->facts->pauses.count * (double)NS_PER_S /
					       (double)watched_ns,
				       (double)profile->facts->pauses.longest_ns /
					       (double)NS_PER_MS);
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
	if (profile_running_weight(profile) && !profile->facts->lacks_guest_state &&
	    !profile->event->exact)
		g_string_append_printf(
			out, " · interrupts off %s%.1f%%",
			estimate_is(profile, ESTIMATE_CONTEXTS) ? "~" : "",
			text_percent(profile->irqs_off.weight, profile_running_weight(profile)));
	g_string_append_c(out, '\n');
}

static void describe_cpu(GString *out, const struct profile *profile)
{
	g_autofree char *cpu = text_escape(profile->facts->kernel.cpu);

	if (*cpu && profile->facts->cpu_is_emulated)
		g_string_append_printf(
			out, "Emulated CPU: %s%s\n", cpu,
			profile->traits & TRAIT_MODELLED   ? " · costs and times are a model's" :
			profile->facts->times_are_modelled ? " · times are a model's" :
							     "");
}

static void describe_fields(GString *out, const struct profile *profile)
{
	g_autofree char *filter = text_escape(profile->facts->filter);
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
	if (profile->facts->has_attach)
		describe_attachment(out, profile);
	if (profile->facts->has_probes)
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
	if (profile->facts->ended_badly)
		g_string_append_printf(out, "The %srun ended in a %s\n",
				       profile->recordings > 1 ? "first " : "",
				       profile->facts->end);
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
