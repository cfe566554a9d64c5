/* The names of C++ and Rust functions, as c++filt prints them. */
#pragma once

#include <stdbool.h>
#include <stddef.h>

/* A few hundred bytes can stand for terabytes of name, or for years of work. */
#define DEMANGLE_MAX_SIZE 16384
#define DEMANGLE_MAX_CPU_MS 50

/* A copy of @symbol itself if that is not mangled, or is past a limit. */
char *demangle(const char *symbol);

/* The length of @symbol without what a compiler adds for a copy, such as ".isra.0" or ".cold". */
size_t demangle_stem_length(const char *symbol);

/*
 * Whether a user who writes @name means @symbol: it is that or its stem, mangled or not. So "f"
 * means f.isra.0, but "f.isra.0" does not mean f.
 */
bool demangle_is_named(const char *symbol, const char *name);
