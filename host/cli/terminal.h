/* The user's terminal while a guest runs: the progress line, and raw mode for --shell. */
#pragma once

#include <termios.h>

#include "host/record/session.h"

struct terminal {
	bool shows_progress;
	bool line_drawn;
	bool wants_raw;
	bool is_raw;
	struct termios saved;
};

void terminal_begin(struct terminal *terminal, bool progress, bool raw);
void terminal_end(struct terminal *terminal);

/* For session_config. */
void terminal_progress(void *terminal, const struct session_progress *progress);

/* Whether the browser could be shown. */
bool terminal_has_screen(void);
