#include "host/tui/browser.h"

#include "base/text.h"
#include "host/tui/keys.h"
#include "host/tui/screen.h"

/* How soon the end of the run, or a signal, is noticed. */
#define POLL_MS 100

/* As in perf. */
#define HOT_PERCENT 5.0
#define WARM_PERCENT 0.5

static char *describe_state(const struct browser *browser)
{
	g_autoptr(GStrvBuilder) builder = g_strv_builder_new();
	g_autofree char *end = text_escape(browser->picture->recording->facts->end);
	g_autofree char *ended = g_strdup_printf("ended (%s)", end);
	const char *search = keys_visit(browser)->search;
	g_autofree char *searching = g_strdup_printf("search '%s'", search ?: "");
	g_auto(GStrv) parts = NULL;

	if (browser->paused)
		g_strv_builder_add(builder, "PAUSED");
	if (browser->ended)
		g_strv_builder_add(builder, *end ? ended : "ended");
	else if (browser->stopped)
		g_strv_builder_add(builder, "sampling STOPPED");
	else if (browser->live)
		g_strv_builder_add(builder, browser->picture->recording->origin_ns ?
						    "live" :
						    "waiting for the guest");
	if (search)
		g_strv_builder_add(builder, searching);
	parts = g_strv_builder_end(builder);
	return g_strjoinv(" · ", parts);
}

static enum screen_style style_of(const struct page_line *line)
{
	if (line->percent >= HOT_PERCENT)
		return STYLE_HOT;
	return line->percent >= WARM_PERCENT ? STYLE_WARM : STYLE_PLAIN;
}

static void draw_page(struct browser *browser, const struct screen *screen, int first_row, int rows)
{
	struct visit *visit = keys_visit(browser);
	const struct page *page = browser->page;
	int count = (int)page->lines->len;

	browser->page_rows = rows;
	/* A step scrolls by a line, and a jump lands in the middle. */
	if (visit->cursor < visit->top - 1 || visit->cursor > visit->top + rows)
		visit->top = visit->cursor - rows / 2;
	visit->top = CLAMP(visit->top, visit->cursor - rows + 1, visit->cursor);
	visit->top = MAX(0, MIN(visit->top, count - rows));
	for (int i = visit->top; i < MIN(count, visit->top + rows); i++) {
		const struct page_line *line = page_line(page, (guint)i);

		screen_put(screen, first_row + i - visit->top, line->text, page->skip,
			   i == visit->cursor ? STYLE_CURSOR : style_of(line));
	}
}

static char *last_line(const struct browser *browser)
{
	g_autofree char *path = NULL;

	if (browser->prompt == PROMPT_SEARCH)
		return g_strdup_printf("Search: %s_", browser->input->str);
	if (browser->prompt == PROMPT_NONE)
		return g_strdup(browser->message->len ? browser->message->str : keys_hint(browser));
	path = text_escape(browser->live->save_path);
	return g_strdup_printf("Save as [%s]: %s_", path, browser->input->str);
}

static void draw(struct browser *browser, const struct screen *screen)
{
	g_autoptr(GString) heading = g_string_new(NULL);
	g_autofree char *state = describe_state(browser);
	g_autofree char *last = last_line(browser);
	long overhang = browser->prompt ? g_utf8_strlen(last, -1) - screen_columns() : 0;
	int rows = screen_rows(), used;

	page_heading(heading, browser->picture, state);
	screen_erase();
	used = screen_put_wrapped(screen, heading->str, MAX(1, rows / 2));
	screen_put(screen, used, browser->page->title->str, browser->page->skip, STYLE_TITLE);
	if (rows > used + 2)
		draw_page(browser, screen, used + 1, rows - used - 2);
	if (rows > 1)
		screen_put(screen, rows - 1, last, (unsigned)MAX(overhang, 0), STYLE_BOLD);
	screen_show();
}

/* Returns whether there is anything new to draw. @due_ns is UINT64_MAX once all has been read. */
static bool follow(struct browser *browser, uint64_t *due_ns)
{
	const struct live *live = browser->live;
	bool just_ended = !browser->ended && live_wait(live, 0);
	uint64_t now_ns = clock_now_ns();

	if (just_ended) {
		browser->ended = true;
		/* If the guest ended the run, the last picture stays. */
		browser->quit |= !live_ended_by_guest(live);
		*due_ns = now_ns;
		g_string_assign(
			browser->message,
			browser->picture->settings.span == DIGEST_ALL ?
				"The run has ended: s saves it, q quits." :
				"The run has ended: d shows all of it, s saves it, q quits.");
	}
	if (browser->paused || browser->quit || now_ns < *due_ns)
		return just_ended;
	run_flush_writer(live->run);
	/* While nothing is sampled nothing ages, or the picture would fade away. */
	picture_follow(browser->picture, !browser->stopped && !browser->ended, &browser->error);
	keys_remake_page(browser);
	*due_ns = browser->ended ? UINT64_MAX : now_ns + live->interval_ns;
	return true;
}

bool browser_prepare(GError **error)
{
	screen_reserve_signals();
	return true;
}

bool browser_run(struct picture *picture, const struct live *live, GError **error)
{
	struct browser browser = { .picture = picture,
				   .live = live,
				   .stopped = live && live->run->options->stopped };
	uint64_t due_ns = clock_now_ns() + (live ? MIN(live->interval_ns, NS_PER_S) : 0);
	OWNED(screen) screen = screen_open(error);
	bool changed = true;

	if (!screen)
		return false;
	keys_init(&browser);
	while (!browser.quit && !browser.error) {
		gunichar key;

		if (changed)
			draw(&browser, screen);
		key = screen_read_key(POLL_MS);
		if (key == SCREEN_INTERRUPTED)
			break;
		if (key == SCREEN_RESIZED)
			keys_remake_page(&browser);
		else if (key)
			keys_press(&browser, key);
		changed = (live && !browser.error && follow(&browser, &due_ns)) || key;
	}
	keys_clear(&browser);
	if (browser.error)
		g_propagate_error(error, browser.error);
	return !browser.error;
}
