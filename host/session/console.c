#include "host/session/console.h"

#include <fnmatch.h>

#include "base/text.h"

/* An oops is known by its serial number, which comes at most this far after its first line. */
#define OOPS_PREAMBLE_LINES 12

/* The first match counts. */
static const struct {
	const char *text;
	enum console_words words;
	bool final;
} endings[] = {
	{ "---[ end Kernel panic", CONSOLE_PANIC, true },
	{ "Kernel panic - not syncing", CONSOLE_PANIC, false },
	{ "PANIC: early exception", CONSOLE_EARLY_PANIC, true },
	{ " -- System halted", CONSOLE_EARLY_PANIC, true }, /* the decompressor's */
	{ "reboot: Power down", CONSOLE_POWER_OFF, true },  /* a halt, if the firmware cannot */
	{ "reboot: System halted", CONSOLE_POWER_OFF, true },
	{ "reboot: Power off not available", CONSOLE_POWER_OFF, true },
	{ "reboot: Restarting system", CONSOLE_REBOOT, false },
};

static void match_ending(struct console *console, const char *line)
{
	for (size_t i = 0; i < G_N_ELEMENTS(endings); i++) {
		const char *found = strstr(line, endings[i].text);
		enum console_words words = endings[i].words;

		if (!found)
			continue;
		if (words == CONSOLE_EARLY_PANIC || (words == CONSOLE_PANIC && !endings[i].final))
			g_strlcpy(console->panic, found, sizeof(console->panic));
		console->last_words = words;
		console->final_lines += endings[i].final;
		return;
	}
}

/* Without the time, and whatever else the kernel puts in brackets before it. */
static const char *skip_prefix(const char *line)
{
	while (*line == '[' && strchr(line, ']'))
		line = strchr(line, ']') + 1;
	return line + strspn(line, " ");
}

static void keep_fault(struct console_faults *faults, const char *line)
{
	unsigned oldest = 0;

	faults->seen++;
	if (faults->confirmed == CONSOLE_KEPT_FAULTS)
		return;
	if (faults->kept == CONSOLE_KEPT_FAULTS) {
		while (faults->lines[oldest].confirmed)
			oldest++;
		memmove(faults->lines + oldest, faults->lines + oldest + 1,
			(--faults->kept - oldest) * sizeof(faults->lines[0]));
	}
	faults->lines[faults->kept].confirmed = false;
	g_strlcpy(faults->lines[faults->kept++].text, skip_prefix(line), CONSOLE_MAX_LINE);
}

static bool numbers_an_oops(const char *line)
{
	return fnmatch("*: ???? \\[#[1-9]*", line, 0) == 0;
}

static const char *first_line_of_oops(const struct console *console, const char *line)
{
	for (uint64_t back = 1; back <= MIN(OOPS_PREAMBLE_LINES, console->line_count); back++) {
		const char *earlier =
			console->lines[(console->line_count - back) % CONSOLE_KEPT_LINES];

		if (numbers_an_oops(earlier))
			break;
		if (strstr(earlier, "BUG: ") || strstr(earlier, "kernel BUG at "))
			return earlier;
	}
	return line;
}

static void end_line(struct console *console, const char *line)
{
	match_ending(console, line);
	if (numbers_an_oops(line))
		keep_fault(&console->faults[CONSOLE_OOPS], first_line_of_oops(console, line));
	else if (strstr(line, "WARNING: ") && (strstr(line, " CPU: ") || strstr(line, ", CPU#")))
		keep_fault(&console->faults[CONSOLE_WARNING], line);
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
