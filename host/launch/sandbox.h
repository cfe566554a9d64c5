/* Limits on what a daemon may change, for hosts that give an ordinary user no namespace. */
#pragma once

#include <stdbool.h>

/* Both are for a child before its exec, and set errno if they fail. */
bool sandbox_forbid_changes(void);
bool sandbox_allow_writes_below(const char *directory);
