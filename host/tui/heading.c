/* The lines above every page: what made the profile, what it lacks, and what is in view. */
#include "base/text.h"
#include "host/report/report.h"
#include "host/tui/page.h"

static void append_view(GString *out, const struct picture *picture, const char *state)
{
	static const char *const spans[] = { "accumulated", "decaying", "this interval" };
	const struct picture_settings *settings = &picture->settings;

	g_string_append_printf(out, "%s%s%s", state, *state ? " · " : "", spans[settings->span]);
	if (settings->one_vcpu)
		g_string_append_printf(out, " · only vCPU %u", settings->vcpu);
	if (settings->zoom)
		g_string_append_printf(out, " · only %s %s", settings->zoom->name,
				       settings->zoom_name);
	if (!settings->user)
		g_string_append_printf(out, " · user code hidden (%.1f%%)", picture->user_percent);
	if (settings->hide_idle)
		g_string_append(out, " · idle hidden");
	if (settings->by_total && !settings->grouping)
		g_string_append(out, " · by total");
	g_string_append_c(out, '\n');
}

/* Periods add up to what the counter counted. The time that a vCPU did not run is no event. */
static void append_counter(GString *out, const struct picture *picture, unsigned event)
{
	g_autoptr(GArray) sums = digest_sums(picture->digest, event, DIGEST_INTERVAL);
	g_autofree uint64_t *counts = g_new0(uint64_t, picture->vcpu_count);
	g_autofree char *name = picture_event_name(picture, event);
	bool is_time = picture->events[event].profile->event->weighs_time;
	uint64_t all = 0;

	for (guint i = 0; i < sums->len; i++) {
		const struct sample_row *sample = &g_array_index(sums, struct sample_sum, i).sample;

		if (sample->state == SAMPLE_IDLE || sample->state == SAMPLE_STEAL ||
		    sample->state == SAMPLE_HALTED || sample->vcpu >= picture->vcpu_count)
			continue;
		counts[sample->vcpu] += sample->period;
		all += sample->period;
	}
	g_string_append_printf(out, "%s +%s%s", name, text_count(all).text, is_time ? " ns" : "");
	for (unsigned vcpu = 0; picture->vcpu_count > 1 && vcpu < picture->vcpu_count; vcpu++)
		g_string_append_printf(out, " · vCPU%u +%s", vcpu, text_count(counts[vcpu]).text);
	g_string_append_c(out, '\n');
}

void page_heading(GString *out, const struct picture *picture, const char *state)
{
	const GPtrArray *warnings = picture_chosen(picture)->profile->warnings;

	report_header(out, picture->whole);
	append_view(out, picture, state);
	for (guint i = 0; i < warnings->len; i++)
		report_paragraph(out, "Warning: ", warnings->pdata[i]);
	for (unsigned event = 0; picture->settings.counters && event < picture->event_count;
	     event++)
		append_counter(out, picture, event);
}
