/* What the HTML page takes from the views: other events' headers, and listings of code. */
#pragma once

#include "host/cli/view.h"
#include "host/export/web/html.h"

struct page_extras {
	struct html_extras html;
	const struct view *view;
	const char *source_directory; /* or NULL */
	bool with_source;
	GPtrArray *sources; /* of each recording */
	GPtrArray *misses;  /* of debug data, which the page says in place */
};

struct page_extras *page_extras_new(const struct view *view, bool with_source,
				    const char *source_directory);
void page_extras_free(struct page_extras *extras);
DEFINE_OWNED(page_extras);
