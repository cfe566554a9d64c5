/* JUnit XML, as CI systems show it. */
#pragma once

#include "base/bytes.h"

enum junit_result {
	JUNIT_PASSED,
	JUNIT_FAILED,
	JUNIT_ERROR,
	JUNIT_RESULTS,
};

struct junit {
	const char *suite;
	GString *cases;
	unsigned counts[JUNIT_RESULTS];
};

void junit_begin(struct junit *junit, const char *suite);

/* All texts must be escaped as by text_escape(), apart from their newlines. */
void junit_add(struct junit *junit, const char *name, enum junit_result result, const char *message,
	       const char *text);
void junit_end(struct junit *junit, GString *out);
