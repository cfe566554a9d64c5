/* The terminal. Text is UTF-8 here, whatever the locale is. Only this file knows ncurses. */
#pragma once

#include <glib.h>

#include "base/owned.h"

/* Any other key is its character. */
enum screen_key {
	SCREEN_NO_KEY = 0,
	SCREEN_ESCAPE = 0x1b,
	SCREEN_UP = 0x110000,
	SCREEN_DOWN,
	SCREEN_LEFT,
	SCREEN_RIGHT,
	SCREEN_PAGE_UP,
	SCREEN_PAGE_DOWN,
	SCREEN_HOME,
	SCREEN_END,
	SCREEN_BACKSPACE,
	SCREEN_RESIZED,
	SCREEN_INTERRUPTED, /* by Ctrl-C, a signal, or the loss of the terminal */
};

#define SCREEN_CONTROL(letter) ((letter)&0x1f)

enum screen_style {
	STYLE_PLAIN,
	STYLE_WARM,
	STYLE_HOT,
	STYLE_BOLD,
	STYLE_TITLE,
	STYLE_CURSOR,
};

struct screen;

/* Call it before other threads exist: it leaves resizing and Ctrl-Z to screen_open()'s thread. */
void screen_reserve_signals(void);

/* From here on the signals that end a program stay blocked, and become SCREEN_INTERRUPTED. */
struct screen *screen_open(GError **error);
void screen_free(struct screen *screen);
DEFINE_OWNED(screen);

int screen_rows(void);
int screen_columns(void);
gunichar screen_read_key(int timeout_ms);

void screen_erase(void);

/* Fills @row with @text from its cell @skip on. A row outside the window is left out. */
void screen_put(const struct screen *screen, int row, const char *text, unsigned skip,
		enum screen_style style);

/* Wraps @text at spaces into at most @limit rows from the top. Returns how many it used. */
int screen_put_wrapped(const struct screen *screen, const char *text, int limit);
void screen_show(void);
