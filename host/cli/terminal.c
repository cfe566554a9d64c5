#include "host/cli/terminal.h"

#include <stdio.h>

#include "base/text.h"

#define ERASE_LINE "\r\033[K"

static void erase_line(struct terminal *terminal)
{
	if (terminal->line_drawn)
		fputs(ERASE_LINE, stderr);
	terminal->line_drawn = false;
}

void terminal_end(struct terminal *terminal)
{
	erase_line(terminal);
	if (terminal->is_raw)
		tcsetattr(STDIN_FILENO, TCSADRAIN, &terminal->saved);
}

/* Not before the guest is up, so that Ctrl-C still ends a boot that hangs. */
static void enter_raw_mode(struct terminal *terminal)
{
	struct termios raw = terminal->saved;

	cfmakeraw(&raw);
	terminal->is_raw = tcsetattr(STDIN_FILENO, TCSADRAIN, &raw) == 0;
	terminal->wants_raw = terminal->shows_progress = false;
}

static void show_progress(void *context, const struct session_progress *progress)
{
	struct terminal *terminal = context;

	if (!progress || (terminal->wants_raw && progress->booted))
		erase_line(terminal);
	if (terminal->wants_raw && (!progress || progress->booted))
		enter_raw_mode(terminal);
	if (!progress || progress->mid_line || !terminal->shows_progress)
		return;
	fprintf(stderr, ERASE_LINE "%s · %.1f s", progress->booted ? "running" : "booting",
		(double)progress->elapsed_ns / (double)NS_PER_S);
	if (progress->sampling || progress->samples)
		fprintf(stderr, " · %s samples · Ctrl-C stops and keeps them",
			text_count(progress->samples).text);
	terminal->line_drawn = true;
}

void terminal_begin(struct terminal *terminal, bool progress, bool raw)
{
	*terminal = (struct terminal){
		.display = { show_progress, terminal },
		.shows_progress = progress && isatty(STDERR_FILENO) &&
				  g_strcmp0(g_getenv("TERM"), "dumb") != 0,
	};
	terminal->wants_raw = raw && tcgetattr(STDIN_FILENO, &terminal->saved) == 0;
}

bool terminal_has_screen(void)
{
	const char *type = g_getenv("TERM");

	return isatty(STDIN_FILENO) && isatty(STDOUT_FILENO) && type && *type &&
	       strcmp(type, "dumb") != 0;
}
