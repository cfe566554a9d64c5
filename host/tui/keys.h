/* The state of the browser, and the keys that change it. */
#pragma once

#include "host/tui/browser.h"
#include "host/tui/page.h"

/* A page that the user has opened, and their place in it. */
struct visit {
	page_maker *make;
	char *name;
	char *target;
	char *search;
	GHashTable *toggled;
	unsigned shift;
	int cursor;
	int top;
	char *cursor_key; /* NULL while the cursor stays on its row, whatever comes there */
};

enum prompt {
	PROMPT_NONE,
	PROMPT_SEARCH,
	PROMPT_SAVE,
};

struct browser {
	struct picture *picture;
	const struct live *live;
	GPtrArray *visits; /* the last is on the screen */
	struct page *page;
	int page_rows;

	enum prompt prompt;
	GString *input;
	GString *message; /* stands in for the key line until the next key */

	bool paused;
	bool stopped;
	bool ended;
	bool quit;
	GError *error; /* ends the browser */
};

/* Opens the table, which is the one page that is never left. */
void keys_init(struct browser *browser);
void keys_clear(struct browser *browser);
void keys_press(struct browser *browser, gunichar key);

/* Makes the page again, after the picture or the window has changed. */
void keys_remake_page(struct browser *browser);

/* The keys that matter most on this page. */
const char *keys_hint(const struct browser *browser);

static inline struct visit *keys_visit(const struct browser *browser)
{
	return browser->visits->pdata[browser->visits->len - 1];
}
