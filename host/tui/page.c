#include "host/tui/page.h"

#include "host/report/report.h"

#define CELLS_PER_SHIFT 8
#define MAX_SHIFT 64

static void clear_line(void *pointer)
{
	struct page_line *line = pointer;

	g_free(line->text);
	g_free(line->key);
	g_free(line->name);
	g_free(line->target);
}

struct page *page_new(page_maker *make, const struct page_request *request)
{
	struct page *page = g_new0(struct page, 1);

	page->title = g_string_new(NULL);
	page->lines = g_array_new(false, true, sizeof(struct page_line));
	page->shift = MIN(request->shift, MAX_SHIFT);
	page->skip = page->shift * CELLS_PER_SHIFT;
	g_array_set_clear_func(page->lines, clear_line);
	make(page, request);
	return page;
}

void page_free(struct page *page)
{
	if (!page)
		return;
	g_string_free(page->title, true);
	g_array_unref(page->lines);
	g_free(page);
}

struct page_line *page_add(struct page *page, const char *text)
{
	struct page_line line = { .text = g_strdup(text) };

	g_array_append_val(page->lines, line);
	return page_line(page, page->lines->len - 1);
}

void page_add_lines(struct page *page, const char *text)
{
	g_auto(GStrv) lines = g_strsplit(text, "\n", -1);

	for (char **line = lines; *line && (**line || line[1]); line++)
		page_add(page, *line);
}

struct page_line *page_add_function(struct page *page, GString *text,
				    const struct profile_function *function)
{
	struct page_line *line;

	report_function(text, function);
	line = page_add(page, g_string_truncate(text, text->len - 1)->str);
	line->name = g_strdup(function->name);
	line->target = g_strdup(function->key);
	return line;
}

bool page_matches(const char *text, const char *search)
{
	return !search || strcasestr(text, search);
}
