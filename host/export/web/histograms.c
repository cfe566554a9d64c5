/* The page's section on timed calls. It is markup, so that it needs no script. */
#include <inttypes.h>

#include "base/text.h"
#include "host/export/web/heading.h"
#include "host/profile/durations.h"

#define MAX_ROWS 100
#define OPEN_ROWS 3

static void append_bars(GString *out, const struct duration_row *row)
{
	g_string_append(out, "<div class=\"histogram\">\n");
	for (unsigned i = g_bit_storage(row->min_ns) - 1; i < g_bit_storage(row->max_ns); i++)
		markup_append(out,
			      "<label><span>%s – %s</span><span>%s</span><meter value=\"%" PRIu64
			      "\" max=\"%" PRIu64 "\"></meter></label>\n",
			      duration_text((double)(1ULL << i)).text,
			      duration_text(2 * (double)(1ULL << i)).text,
			      text_count(row->octave_calls[i]).text, row->octave_calls[i],
			      row->most_octave_calls);
	g_string_append(out, "</div>\n");
}

static struct duration_text percentile_text(const struct duration_row *row, double percent)
{
	uint64_t ns = duration_percentile(row, percent);

	return duration_bound_text(ns, duration_is_lower_bound(row, ns));
}

static void append_row(GString *out, const struct duration_row *row, bool open)
{
	markup_append(out, "<details%s><summary><b>%s</b> · %s call%s", open ? " open" : "",
		      row->name, text_count(row->calls).text, text_plural(row->calls));
	markup_append(out, " · p50 %s · p99 %s · max %s", percentile_text(row, 50).text,
		      percentile_text(row, 99).text, percentile_text(row, 100).text);
	if (row->unfinished)
		markup_append(out, " · %s unfinished, so ≥ marks a lower bound",
			      text_count(row->unfinished).text);
	g_string_append(out, "</summary>\n");
	append_bars(out, row);
	g_string_append(out, "</details>\n");
}

bool histograms_append(const struct export_job *job, GError **error)
{
	OWNED(durations) durations = durations_new(false);
	GString *out = job->out;
	guint count;

	for (guint i = 0; i < job->recordings->len; i++)
		if (durations_event(job->recordings->pdata[i], TRAIT_DURATIONS) &&
		    !durations_add(durations, job->recordings->pdata[i], &job->options->selection,
				   error))
			return false;
	if (!(count = durations->rows->len))
		return true;
	g_string_append(out, "<section id=\"durations\"><div class=\"bar\"><h2>Durations</h2><span "
			     "class=\"hint\">Of all exported calls, whatever is chosen "
			     "below</span></div>\n<div>");
	for (guint i = 0; i < MIN(count, MAX_ROWS); i++)
		append_row(out, durations->rows->pdata[i], i < OPEN_ROWS);
	if (count > MAX_ROWS)
		markup_append(out, "<p class=\"hint\">'report --latency' has %s more.</p>\n",
			      text_count(count - MAX_ROWS).text);
	g_string_append(out, "</div></section>\n");
	return true;
}
