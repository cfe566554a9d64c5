/* The page of a function's instructions. */
#include "host/profile/estimate.h"
#include "host/report/annotate.h"
#include "host/report/report.h"
#include "host/tui/page.h"

static double leading_percent(const char *text)
{
	char *end;
	double percent = g_ascii_strtod(text, &end);

	return *end == '%' ? percent : 0;
}

void listing_page(struct page *page, const struct page_request *request)
{
	const struct picture *picture = request->picture;
	const struct annotate_options what = {
		.function = request->name,
		.estimated = estimate_is(picture_chosen(picture)->profile, ESTIMATE_INSTRUCTIONS),
	};
	g_autoptr(GString) text = g_string_new(NULL);
	g_autoptr(GError) error = NULL;

	g_string_printf(page->title, "  instructions of %s", request->name);
	if (recording_event(picture->recording, picture->settings.event)->traits & TRAIT_BLOCK_ENDS)
		g_string_append(page->title, " (tcg samples the ends of blocks)");
	if (!annotate_sums(text, picture->recording, picture_chosen(picture)->sums, &what,
			   picture->sources, &error))
		report_paragraph(text, "  ", error->message);
	for (guint i = 0; i < picture->source_warnings->len; i++)
		report_paragraph(text, "\nNote: ", picture->source_warnings->pdata[i]);
	page_add_lines(page, text->str + (text->str[0] == '\n'));
	for (guint i = 0; i < page->lines->len; i++)
		page_line(page, i)->percent = leading_percent(page_line(page, i)->text);
}
