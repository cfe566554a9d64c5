#include "host/record/console.h"

#include "host/profile/text.h"

static const struct {
	const char *text;
	unsigned signs;
} patterns[] = {
	{ "Kernel panic - not syncing", CONSOLE_PANIC },
	{ "---[ end Kernel panic", CONSOLE_PANIC | CONSOLE_FINAL },
	{ "PANIC: early exception", CONSOLE_PANIC | CONSOLE_FINAL },
	{ " -- System halted", CONSOLE_PANIC | CONSOLE_FINAL }, /* the decompressor's */
	{ "reboot: Power down", CONSOLE_POWER_OFF },
	{ "reboot: System halted", CONSOLE_POWER_OFF | CONSOLE_FINAL },
	{ "reboot: Power off not available", CONSOLE_POWER_OFF | CONSOLE_FINAL },
	{ "reboot: Restarting system", CONSOLE_REBOOT },
	{ "Oops: ", CONSOLE_OOPS },
	{ "kernel BUG at ", CONSOLE_OOPS },
	{ "general protection fault", CONSOLE_OOPS },
};

static void end_line(struct console *console, const char *line)
{
	for (size_t i = 0; i < G_N_ELEMENTS(patterns); i++) {
		const char *found = strstr(line, patterns[i].text);

		if (found && (patterns[i].signs & ~console->signs & CONSOLE_PANIC))
			g_strlcpy(console->panic, found, sizeof(console->panic));
		console->signs |= found ? patterns[i].signs : 0;
	}
	console->line_count++;
	console->column = 0;
	console->lines[console->line_count % CONSOLE_KEPT_LINES][0] = '\0';
}

void console_feed(struct console *console, struct bytes text)
{
	for (size_t i = 0; i < text.size; i++) {
		char *line = console->lines[console->line_count % CONSOLE_KEPT_LINES];

		if (text.data[i] == '\n' && console->column) {
			end_line(console, line);
		} else if (!strchr("\r\n", text.data[i]) &&
			   console->column < CONSOLE_MAX_LINE - 1) {
			line[console->column++] = (char)text.data[i];
			line[console->column] = '\0';
			/* The decompressor ends with no newline. */
			if (text.data[i] == 'd' && strcmp(line, " -- System halted") == 0)
				end_line(console, line);
		}
	}
}

char *console_tail(const struct console *console)
{
	GString *tail = g_string_new(NULL);

	for (uint64_t i = 1; i <= CONSOLE_KEPT_LINES; i++) {
		g_autofree char *line =
			text_escape(console->lines[(console->line_count + i) % CONSOLE_KEPT_LINES]);

		if (*line)
			g_string_append_printf(tail, "%s\n", line);
	}
	return g_string_free(tail, false);
}
