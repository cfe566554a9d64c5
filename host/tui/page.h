/* What the browser scrolls through: lines of text, made from a picture without a terminal. */
#pragma once

#include "host/tui/picture.h"

struct page_line {
	char *text;
	char *key;    /* what the cursor stays on from one picture to the next, or NULL */
	char *name;   /* of its function or group, or NULL */
	char *target; /* the key of its function, or NULL */
	double percent;
};

struct page {
	GString *title; /* stays above the lines */
	GArray *lines;	/* of struct page_line */
	unsigned shift; /* the request's, limited to what there is to see */
	unsigned skip;	/* cells to leave out at the left */
};

struct page_request {
	const struct picture *picture;
	const char *name; /* of the function that the page is about */
	const char *target;
	const char *search;  /* or NULL */
	GHashTable *toggled; /* the keys of the branches that the user has folded or unfolded */
	unsigned width;
	unsigned shift; /* steps to the right */
};

typedef void page_maker(struct page *page, const struct page_request *request);

page_maker table_page, tree_callers_page, tree_callees_page, listing_page;

/* The lines above every page. @state, which may be empty, starts the one on what is in view. */
void page_heading(GString *out, const struct picture *picture, const char *state);

struct page *page_new(page_maker *make, const struct page_request *request);
void page_free(struct page *page);
DEFINE_OWNED(page);

/* The line is stale once another is added. */
struct page_line *page_add(struct page *page, const char *text);
void page_add_lines(struct page *page, const char *text);

/* Adds a line of @text and the function's name. */
struct page_line *page_add_function(struct page *page, GString *text,
				    const struct profile_function *function);

static inline struct page_line *page_line(const struct page *page, guint index)
{
	return &g_array_index(page->lines, struct page_line, index);
}

/* Without regard to case. All text matches a @search that is NULL. */
bool page_matches(const char *text, const char *search);
