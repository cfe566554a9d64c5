/* The guest's console: copied to a file, and watched for the kernel's last words. */
#pragma once

#include "x86/bytes.h"

#define CONSOLE_KEPT_LINES 40
#define CONSOLE_MAX_LINE 256

enum console_sign {
	CONSOLE_OOPS = 1 << 0,
	CONSOLE_PANIC = 1 << 1,
	CONSOLE_POWER_OFF = 1 << 2,
	CONSOLE_REBOOT = 1 << 3,
	CONSOLE_FINAL = 1 << 4, /* the kernel now spins or halts for good */
};

struct console {
	unsigned signs;
	char panic[CONSOLE_MAX_LINE]; /* the first line that told of one */
	char lines[CONSOLE_KEPT_LINES][CONSOLE_MAX_LINE];
	uint64_t line_count;
	size_t column;
};

void console_feed(struct console *console, struct bytes text);

/* Its last lines, escaped, each with its newline. */
char *console_tail(const struct console *console);
