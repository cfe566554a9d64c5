#include "host/tui/keys.h"

#include "host/report/report.h"
#include "host/session/control.h"
#include "host/tui/screen.h"

#define MAX_TYPED 4096

static page_maker help_page;

static void free_visit(void *pointer)
{
	struct visit *visit = pointer;

	g_free(visit->name);
	g_free(visit->target);
	g_free(visit->search);
	g_free(visit->cursor_key);
	g_hash_table_unref(visit->toggled);
	g_free(visit);
}

void keys_remake_page(struct browser *browser)
{
	struct visit *visit = keys_visit(browser);
	const struct page_request request = {
		browser->picture, visit->name,	  visit->target,
		visit->search,	  visit->toggled, (unsigned)screen_columns(),
		visit->shift,
	};

	if (browser->error)
		return;
	page_free(browser->page);
	browser->page = page_new(visit->make, &request);
	visit->shift = browser->page->shift;
	for (guint i = 0; visit->cursor_key && i < browser->page->lines->len; i++)
		if (g_strcmp0(page_line(browser->page, i)->key, visit->cursor_key) == 0)
			visit->cursor = (int)i;
	visit->cursor = MIN(visit->cursor, (int)browser->page->lines->len - 1);
}

static const struct page_line *current_line(const struct browser *browser)
{
	return page_line(browser->page, (guint)keys_visit(browser)->cursor);
}

/* The cursor follows its row as rows move, except on the first line, where the hottest row is. */
static void move_to(struct browser *browser, int line)
{
	struct visit *visit = keys_visit(browser);

	visit->cursor = CLAMP(line, 0, (int)browser->page->lines->len - 1);
	g_free(visit->cursor_key);
	visit->cursor_key = visit->cursor ? g_strdup(current_line(browser)->key) : NULL;
}

static void open_page(struct browser *browser, page_maker *make, const char *name,
		      const char *target)
{
	struct visit *visit = g_new0(struct visit, 1);

	visit->make = make;
	visit->name = g_strdup(name);
	visit->target = g_strdup(target);
	visit->toggled = g_hash_table_new_full(g_str_hash, g_str_equal, g_free, NULL);
	g_ptr_array_add(browser->visits, visit);
	keys_remake_page(browser);
}

void keys_init(struct browser *browser)
{
	browser->visits = g_ptr_array_new_with_free_func(free_visit);
	browser->input = g_string_new(NULL);
	browser->message = g_string_new(NULL);
	open_page(browser, table_page, NULL, NULL);
}

void keys_clear(struct browser *browser)
{
	g_ptr_array_unref(browser->visits);
	page_free(browser->page);
	g_string_free(browser->input, true);
	g_string_free(browser->message, true);
}

static void say(struct browser *browser, const char *prefix, const char *text)
{
	g_autofree char *line = g_strdelimit(g_strdup(text), "\n", '\0');

	report_paragraph(browser->message, prefix, line);
	g_string_truncate(browser->message, strcspn(browser->message->str, "\n"));
}

static void on_move(struct browser *browser, gunichar key)
{
	int cursor = keys_visit(browser)->cursor;
	int step =
		key == SCREEN_PAGE_UP || key == SCREEN_PAGE_DOWN ? MAX(browser->page_rows, 1) : 1;
	bool up = key == SCREEN_UP || key == SCREEN_PAGE_UP || key == 'k';

	if (key == SCREEN_HOME || key == SCREEN_END)
		move_to(browser, key == SCREEN_HOME ? 0 : INT_MAX);
	else
		move_to(browser, up ? cursor - step : cursor + step);
}

static void on_shift(struct browser *browser, gunichar key)
{
	struct visit *visit = keys_visit(browser);

	visit->shift = key == '>' ? visit->shift + 1 : visit->shift - !!visit->shift;
	keys_remake_page(browser);
}

static void on_function(struct browser *browser, gunichar key)
{
	const struct visit *visit = keys_visit(browser);
	const struct page_line *line = current_line(browser);
	const char *name = line->target ? line->name : visit->name;
	const char *target = line->target ?: visit->target;
	page_maker *tree = key == 'C' ? tree_callees_page : tree_callers_page;

	if (!target)
		return say(browser, "", "The cursor is not on a function.");
	if (key == 'a' && name[0] == '[')
		return say(browser, "", "That is no function, so it has no instructions.");
	open_page(browser, key == 'a' ? listing_page : tree, name, target);
	/* A listing opens at its hottest instruction. */
	for (guint i = 0; key == 'a' && i < browser->page->lines->len; i++)
		if (page_line(browser->page, i)->percent > current_line(browser)->percent)
			move_to(browser, (int)i);
}

/* Starts the table afresh, as its rows are now of another kind. */
static void regroup(struct browser *browser, const struct grouping *grouping)
{
	browser->picture->settings.grouping = grouping;
	g_ptr_array_set_size(browser->visits, 0);
	picture_compose(browser->picture, &browser->error);
	open_page(browser, table_page, NULL, NULL);
}

static void on_open(struct browser *browser, gunichar key)
{
	struct picture_settings *settings = &browser->picture->settings;
	const struct page_line *line = current_line(browser);
	struct visit *visit = keys_visit(browser);

	if (!line->key)
		return;
	if (visit->make != table_page) {
		if (!g_hash_table_remove(visit->toggled, line->key))
			g_hash_table_add(visit->toggled, g_strdup(line->key));
		keys_remake_page(browser);
	} else if (line->target) {
		on_function(browser, 'c');
	} else {
		g_free(settings->zoom_name);
		settings->zoom_name = g_strdup(line->name);
		settings->zoom = settings->grouping;
		regroup(browser, NULL);
	}
}

static void on_back(struct browser *browser, gunichar key)
{
	struct picture_settings *settings = &browser->picture->settings;
	struct visit *visit = keys_visit(browser);

	if (browser->visits->len > 1)
		g_ptr_array_set_size(browser->visits, (int)browser->visits->len - 1);
	else if (visit->search)
		g_clear_pointer(&visit->search, g_free);
	else if (settings->zoom)
		regroup(browser, g_steal_pointer(&settings->zoom));
	keys_remake_page(browser);
}

static void on_group(struct browser *browser, gunichar key)
{
	static const char *const names[] = { "function", "module", "task",
					     "context",	 "vcpu",   "phase" };
	const struct grouping *grouping = browser->picture->settings.grouping;
	size_t next = 0;

	for (size_t i = 0; i + 1 < G_N_ELEMENTS(names); i++)
		if (strcmp(names[i], grouping ? grouping->name : "function") == 0)
			next = i + 1;
	if (grouping_find(names[next], &grouping, &browser->error))
		regroup(browser, grouping);
}

/* Looks from @first on, around the end, for the search or else for a line with samples. */
static bool find_from(struct browser *browser, int first, int step)
{
	const char *search = keys_visit(browser)->search;
	int count = (int)browser->page->lines->len;

	for (int i = 0; i < count; i++) {
		int index = (first + i * step + count) % count;
		const struct page_line *line = page_line(browser->page, (guint)index);

		if (search ? page_matches(line->text, search) : line->percent > 0) {
			move_to(browser, index);
			return true;
		}
	}
	return false;
}

static void on_next(struct browser *browser, gunichar key)
{
	int step = key == 'n' ? 1 : -1;

	if (!find_from(browser, keys_visit(browser)->cursor + step, step))
		say(browser, "", "Nothing matches.");
}

static void on_setting(struct browser *browser, gunichar key)
{
	struct picture *picture = browser->picture;
	struct picture_settings *settings = &picture->settings;

	settings->user ^= key == 'u';
	settings->hide_idle ^= key == 'i';
	settings->by_total ^= key == 'o';
	settings->vcpu_columns ^= key == 'v';
	settings->counters ^= key == 'x';
	if (key == 'd')
		settings->span = settings->span == DIGEST_ALL ? DIGEST_DECAYING : DIGEST_ALL;
	if (key == 'e' || key == '\t')
		settings->event = (settings->event + 1) % picture->event_count;
	if (key == 'V') {
		settings->vcpu = settings->one_vcpu ? settings->vcpu + 1 : 0;
		settings->one_vcpu = settings->vcpu < picture->vcpu_count;
	}
	picture_compose(picture, &browser->error);
	keys_remake_page(browser);
}

static void on_pause(struct browser *browser, gunichar key)
{
	browser->paused = !browser->paused;
}

static bool control(struct browser *browser, const char *word)
{
	g_autoptr(GError) error = NULL;

	if (browser->ended)
		say(browser, "", "The run has ended.");
	else if (!control_send(live_path(browser->live), word, &error))
		say(browser, "Error: ", error->message);
	return !browser->ended && !error;
}

static void on_sampling(struct browser *browser, gunichar key)
{
	browser->stopped ^= control(browser, browser->stopped ? "start" : "stop");
}

static void on_reset(struct browser *browser, gunichar key)
{
	if (!control(browser, "reset"))
		return;
	picture_follow(browser->picture, false, &browser->error);
	keys_remake_page(browser);
	say(browser, "", "Reset: the samples so far are dropped.");
}

static void on_prompt(struct browser *browser, gunichar key)
{
	browser->prompt = key == '/' ? PROMPT_SEARCH : PROMPT_SAVE;
	g_string_assign(browser->input, "");
}

static void on_help(struct browser *browser, gunichar key)
{
	if (keys_visit(browser)->make == help_page)
		on_back(browser, key);
	else
		open_page(browser, help_page, NULL, NULL);
}

static void on_quit(struct browser *browser, gunichar key)
{
	browser->quit = true;
}

static const struct binding {
	gunichar keys[4];
	void (*act)(struct browser *browser, gunichar key);
	bool live_only;
	const char *label;
	const char *help;
} bindings[] = {
	{ { SCREEN_UP, SCREEN_DOWN, 'k', 'j' }, on_move, false, "Up Down k j", "move" },
	{ { SCREEN_PAGE_UP, SCREEN_PAGE_DOWN, SCREEN_HOME, SCREEN_END },
	  on_move,
	  false,
	  "PgUp PgDn Home End",
	  "move further" },
	{ { '<', '>' }, on_shift, false, "< >", "scroll sideways" },
	{ { '\n', SCREEN_RIGHT },
	  on_open,
	  false,
	  "Enter Right",
	  "show callers, look into a group, or fold a branch" },
	{ { SCREEN_ESCAPE, SCREEN_LEFT, SCREEN_BACKSPACE }, on_back, false, "Esc Left", "go back" },
	{ { 'c', 'C' }, on_function, false, "c C", "the function's callers, or its callees" },
	{ { 'a' }, on_function, false, "a", "annotate the function's instructions" },
	{ { '/' }, on_prompt, false, "/", "search; in the table, keep the rows that match" },
	{ { 'n', 'N' }, on_next, false, "n N", "next or previous match, or line with samples" },
	{ { 'g' },
	  on_group,
	  false,
	  "g",
	  "group by function, module, task, context, vcpu or phase" },
	{ { 'o' }, on_setting, false, "o", "order by self or by total" },
	{ { 'e', '\t' }, on_setting, false, "e Tab", "choose the next event" },
	{ { 'v', 'V' },
	  on_setting,
	  false,
	  "v V",
	  "a column for each vCPU, or one vCPU after another" },
	{ { 'u', 'i' },
	  on_setting,
	  false,
	  "u i",
	  "show or hide user code, or idle and stolen time" },
	{ { 'd' }, on_setting, true, "d", "decaying or accumulated counts" },
	{ { 'x' }, on_setting, true, "x", "how far each counter went in the last interval" },
	{ { 'p', ' ' }, on_pause, true, "p Space", "pause the picture; sampling goes on" },
	{ { 't' }, on_sampling, true, "t", "stop or start sampling" },
	{ { 'r', 'z' }, on_reset, true, "r z", "reset: drop the samples so far" },
	{ { 's' }, on_prompt, true, "s", "save the recording" },
	{ { '?', 'h' }, on_help, false, "? h F1", "this help, and the notes of the run" },
	{ { 'q' }, on_quit, false, "q Ctrl-C", "quit" },
};

static void help_page(struct page *page, const struct page_request *request)
{
	g_autoptr(GString) text = g_string_new(NULL);

	g_string_assign(page->title, "  Keys (those with * are for top only)");
	for (size_t i = 0; i < G_N_ELEMENTS(bindings); i++)
		g_string_append_printf(text, "  %-18s %c %s\n", bindings[i].label,
				       bindings[i].live_only ? '*' : ' ', bindings[i].help);
	g_string_append_c(text, '\n');
	report_notes(text, request->picture->whole);
	page_add_lines(page, text->str);
}

static void search(struct browser *browser)
{
	struct visit *visit = keys_visit(browser);

	g_free(visit->search);
	visit->search = browser->input->len ? g_strdup(browser->input->str) : NULL;
	keys_remake_page(browser);
	if (visit->make == table_page)
		move_to(browser, 0);
	else if (visit->search && !find_from(browser, visit->cursor, 1) && !browser->prompt)
		say(browser, "", "Nothing matches.");
}

static void save(struct browser *browser)
{
	const char *path = browser->input->len ? browser->input->str : browser->live->save_path;
	g_autoptr(GError) error = NULL;

	if (live_save(browser->live, path, &error))
		say(browser, "Saved ", path);
	else
		say(browser, "Error: ", error->message);
}

static void edit(struct browser *browser, gunichar key)
{
	enum prompt prompt = browser->prompt;
	GString *input = browser->input;

	if (key == '\n' || key == SCREEN_ESCAPE)
		browser->prompt = PROMPT_NONE;
	if (key == SCREEN_ESCAPE || key == SCREEN_CONTROL('U'))
		g_string_truncate(input, 0);
	else if (key == SCREEN_BACKSPACE && input->len)
		g_string_truncate(input,
				  (size_t)(g_utf8_prev_char(input->str + input->len) - input->str));
	else if (g_unichar_validate(key) && g_unichar_isprint(key) && input->len < MAX_TYPED)
		g_string_append_unichar(input, key);
	if (prompt == PROMPT_SEARCH)
		search(browser);
	else if (key == '\n')
		save(browser);
}

static const struct binding *find_binding(gunichar key)
{
	for (size_t i = 0; i < G_N_ELEMENTS(bindings); i++)
		for (size_t j = 0; j < G_N_ELEMENTS(bindings[i].keys); j++)
			if (bindings[i].keys[j] == key)
				return &bindings[i];
	return NULL;
}

void keys_press(struct browser *browser, gunichar key)
{
	const struct binding *binding = find_binding(key);

	g_string_truncate(browser->message, 0);
	if (browser->prompt)
		edit(browser, key);
	else if (!binding)
		say(browser, "", "That key does nothing; '?' lists the keys.");
	else if (binding->live_only && !browser->live)
		say(browser, "", "That key is for 'tprof-vm top'.");
	else
		binding->act(browser, key);
}

const char *keys_hint(const struct browser *browser)
{
	page_maker *make = keys_visit(browser)->make;

	if (make == help_page)
		return "q quit  Esc back  Up Down scroll";
	if (make == listing_page)
		return "q quit  ? help  Esc back  n next sample  c callers  C callees  / search";
	if (make != table_page)
		return "q quit  ? help  Esc back  Enter fold  a annotate  c callers  C callees";
	if (browser->picture->settings.grouping)
		return "q quit  ? help  Enter its functions  g next grouping  / search  v vCPUs";
	if (browser->live)
		return "q quit  ? help  Enter callers  a annotate  / search  v vCPUs  p pause  s "
		       "save";
	return "q quit  ? help  Enter callers  a annotate  / search  v vCPUs  g group";
}
