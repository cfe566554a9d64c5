#include "host/tui/screen.h"

#include <curses.h>
#include <poll.h>
#include <signal.h>
#include <wchar.h>

#include "base/error.h"

#define ESCAPE_DELAY_MS 50
#define SEPARATOR " · "

struct screen {
	SCREEN *terminal;
	bool utf8;
	attr_t styles[STYLE_CURSOR + 1];
};

static const int ending_signals[] = { SIGINT, SIGTERM, SIGHUP, SIGQUIT };
static const int curses_signals[] = { SIGWINCH, SIGTSTP };

static void mask_signals(int how, const int *signals, size_t count)
{
	sigset_t set;

	sigemptyset(&set);
	for (size_t i = 0; i < count; i++)
		sigaddset(&set, signals[i]);
	pthread_sigmask(how, &set, NULL);
}

void screen_reserve_signals(void)
{
	mask_signals(SIG_BLOCK, curses_signals, G_N_ELEMENTS(curses_signals));
}

static void choose_styles(struct screen *screen)
{
	const char *no_color = g_getenv("NO_COLOR");

	screen->styles[STYLE_HOT] = screen->styles[STYLE_BOLD] = A_BOLD;
	screen->styles[STYLE_TITLE] = A_BOLD | A_UNDERLINE;
	screen->styles[STYLE_CURSOR] = A_REVERSE;
	if ((no_color && *no_color) || !has_colors() || start_color() == ERR ||
	    use_default_colors() == ERR)
		return;
	init_pair(STYLE_WARM, COLOR_GREEN, -1);
	init_pair(STYLE_HOT, COLOR_RED, -1);
	screen->styles[STYLE_WARM] = COLOR_PAIR(STYLE_WARM);
	screen->styles[STYLE_HOT] = COLOR_PAIR(STYLE_HOT);
}

struct screen *screen_open(GError **error)
{
	struct screen *screen;
	SCREEN *terminal;

	mask_signals(SIG_BLOCK, ending_signals, G_N_ELEMENTS(ending_signals));
	terminal = newterm(NULL, stdout, stdin);
	if (!terminal)
		return fail_null(error,
				 "cannot draw on a terminal of type '%s'\n"
				 "Set TERM to one that this host knows, such as xterm.",
				 g_getenv("TERM") ?: "");
	mask_signals(SIG_UNBLOCK, curses_signals, G_N_ELEMENTS(curses_signals));
	screen = g_new0(struct screen, 1);
	screen->terminal = terminal;
	screen->utf8 = g_get_charset(NULL);
	raw();
	noecho();
	keypad(stdscr, true);
	nodelay(stdscr, true);
	set_escdelay(ESCAPE_DELAY_MS);
	curs_set(0);
	choose_styles(screen);
	return screen;
}

void screen_free(struct screen *screen)
{
	endwin();
	delscreen(screen->terminal);
	g_free(screen);
}

int screen_rows(void)
{
	return LINES;
}

int screen_columns(void)
{
	return COLS;
}

static bool is_signalled(void)
{
	sigset_t pending;

	sigpending(&pending);
	for (size_t i = 0; i < G_N_ELEMENTS(ending_signals); i++)
		if (sigismember(&pending, ending_signals[i]))
			return true;
	return false;
}

static gunichar function_key(wint_t code)
{
	static const gunichar keys[][2] = {
		{ KEY_UP, SCREEN_UP },
		{ KEY_DOWN, SCREEN_DOWN },
		{ KEY_LEFT, SCREEN_LEFT },
		{ KEY_RIGHT, SCREEN_RIGHT },
		{ KEY_PPAGE, SCREEN_PAGE_UP },
		{ KEY_NPAGE, SCREEN_PAGE_DOWN },
		{ KEY_HOME, SCREEN_HOME },
		{ KEY_END, SCREEN_END },
		{ KEY_BACKSPACE, SCREEN_BACKSPACE },
		{ KEY_RESIZE, SCREEN_RESIZED },
		{ KEY_ENTER, '\n' },
		{ KEY_F(1), '?' },
	};

	for (size_t i = 0; i < G_N_ELEMENTS(keys); i++)
		if (keys[i][0] == code)
			return keys[i][1];
	return SCREEN_NO_KEY;
}

static gunichar take_key(void)
{
	wint_t code;
	int kind = get_wch(&code);

	if (kind != OK)
		return kind == KEY_CODE_YES ? function_key(code) : SCREEN_NO_KEY;
	switch (code) {
	case '\r':
		return '\n';
	case '\b':
	case 0x7f:
		return SCREEN_BACKSPACE;
	case SCREEN_CONTROL('C'):
		return SCREEN_INTERRUPTED;
	case SCREEN_CONTROL('Z'):
		kill(0, SIGTSTP);
		return SCREEN_RESIZED;
	case SCREEN_CONTROL('L'):
		clearok(curscr, true);
		return SCREEN_RESIZED;
	default:
		return code;
	}
}

gunichar screen_read_key(int timeout_ms)
{
	struct pollfd input = { STDIN_FILENO, POLLIN, 0 };
	gunichar key = take_key();

	if (!key && poll(&input, 1, timeout_ms) > 0 && input.revents != POLLIN)
		return SCREEN_INTERRUPTED;
	return is_signalled() ? SCREEN_INTERRUPTED : key ?: take_key();
}

void screen_erase(void)
{
	erase();
}

static wchar_t ascii_for(gunichar character)
{
	static const wchar_t wide[] = L"·│─…µ→▶►", narrow[] = L"||-~u>>>";
	const wchar_t *found = wcschr(wide, (wchar_t)character);

	if (found)
		return narrow[found - wide];
	return character >= L'─' && character <= L'╿' ? '+' : '?';
}

/* Steps over one character, and returns the one that this terminal can show for it. */
static wchar_t take_glyph(const struct screen *screen, const char **text)
{
	gunichar character = g_utf8_get_char_validated(*text, -1);

	if (!g_unichar_validate(character)) {
		++*text;
		return '?';
	}
	*text = g_utf8_next_char(*text);
	if ((screen->utf8 || character < 0x80) && wcwidth((wchar_t)character) >= 0)
		return (wchar_t)character;
	return ascii_for(character);
}

void screen_put(const struct screen *screen, int row, const char *text, unsigned skip,
		enum screen_style style)
{
	int column = -(int)skip;

	if (row < 0 || row >= LINES)
		return;
	attrset(screen->styles[style]);
	mvhline(row, 0, ' ' | screen->styles[style], COLS);
	while (*text && column < COLS) {
		wchar_t glyph = take_glyph(screen, &text);
		int width = wcwidth(glyph);

		if (column >= !width && column + width <= COLS)
			mvaddnwstr(row, column, &glyph, 1);
		column += width;
	}
}

/* The end of as much of @text as fits in a row: best between two facts, else between two words. */
static const char *find_break(const struct screen *screen, const char *text)
{
	const char *separator = NULL, *space = NULL, *next = text;
	int column = 0;

	while (*next && *next != '\n') {
		const char *here = next;

		space = *here == ' ' && here > text ? here : space;
		separator = g_str_has_prefix(here, SEPARATOR) ? space : separator;
		column += wcwidth(take_glyph(screen, &next));
		if (column > COLS && here > text)
			return separator ?: space ?: here;
	}
	return next;
}

int screen_put_wrapped(const struct screen *screen, const char *text, int limit)
{
	int row = 0;

	for (; *text && row < limit; row++) {
		const char *end = find_break(screen, text);
		g_autofree char *part = g_strndup(text, (size_t)(end - text));

		screen_put(screen, row, part, 0, row ? STYLE_PLAIN : STYLE_BOLD);
		text = end + (g_str_has_prefix(end, SEPARATOR) ? strlen(SEPARATOR) :
								 *end == ' ' || *end == '\n');
	}
	return row;
}

void screen_show(void)
{
	refresh();
}
