/*
 * The text of source files, as it was compiled. A file counts if it has the MD5 sum that the DWARF
 * gives for it. Where there is none, it counts if it has not changed since the build.
 */
#pragma once

#include "base/cancel.h"
#include "symbols/debug/units.h"

enum source_origin {
	ORIGIN_BUILD, /* the debug data is where a build put it */
	ORIGIN_CACHE, /* it is our copy, and all that was unchanged then is in the archive */
};

struct source_texts;

struct source_change {
	char *path;
	bool is_certain; /* by its sum; a time also moves when the text stays */
};

/*
 * @units are those of the file @debug_path, and outlive the result. @archive_path may name what
 * source_texts_archive() wrote for the same build, or be NULL.
 */
struct source_texts *source_texts_new(const struct units *units, const char *debug_path,
				      enum source_origin origin, const char *archive_path);
void source_texts_free(struct source_texts *texts);
DEFINE_OWNED(source_texts);

/*
 * Line @number of @file, as @unit names it; or NULL. The file is also sought below @tree, if that
 * is given. The first time that only a changed one is found, @change gets its path.
 */
const char *source_texts_line(struct source_texts *texts, Dwarf_Die *unit, const char *file,
			      int number, const char *tree, struct source_change *change);

/* Writes every file that is still as it was compiled. False if that fails or is cancelled. */
bool source_texts_archive(struct source_texts *texts, int fd, const struct cancel *cancel);
