/* The user's terminal while a guest runs: the progress line, and raw mode for --shell. */
#pragma once

#include <termios.h>

#include "host/session/session.h"

struct terminal {
	struct session_display display;
	bool shows_progress;
	bool line_drawn;
	bool wants_raw;
	bool is_raw;
	struct termios saved;
};

void terminal_begin(struct terminal *terminal, bool progress, bool raw);
void terminal_end(struct terminal *terminal);

/* Whether the browser could be shown. */
bool terminal_has_screen(void);
