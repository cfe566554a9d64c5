/* The guest's console: its last lines, and those that read like a kernel's fault or end. */
#pragma once

#include "base/bytes.h"

#define CONSOLE_KEPT_LINES 40
#define CONSOLE_MAX_LINE 256
#define CONSOLE_KEPT_FAULTS 64

enum console_words {
	CONSOLE_NO_WORDS,
	CONSOLE_PANIC,
	CONSOLE_EARLY_PANIC, /* which halts without calling panic() */
	CONSOLE_POWER_OFF,
	CONSOLE_REBOOT,
};

enum console_fault {
	CONSOLE_OOPS,
	CONSOLE_WARNING,
	CONSOLE_FAULT_KINDS,
};

struct console_faults {
	uint64_t seen;
	unsigned kept;
	unsigned confirmed;
	struct {
		bool confirmed; /* as the kernel's, by the reader; it then stays */
		char text[CONSOLE_MAX_LINE];
	} lines[CONSOLE_KEPT_FAULTS];
};

struct console {
	enum console_words last_words;
	uint64_t final_lines;	      /* after which a kernel would spin or halt for good */
	char panic[CONSOLE_MAX_LINE]; /* the last line that began to tell of one */
	struct console_faults faults[CONSOLE_FAULT_KINDS];
	char lines[CONSOLE_KEPT_LINES][CONSOLE_MAX_LINE];
	uint64_t line_count;
	size_t column;
};

void console_feed(struct console *console, struct bytes text);

/* Its last lines, escaped, each with its newline. */
char *console_tail(const struct console *console);
