/* Source lines and inlined functions, from DWARF. */
#pragma once

#include <elfutils/libdw.h>

#include "symbols/debug/debug_file.h"
#include "symbols/debug/source_text.h"

#define SOURCE_MAX_INLINED 64

/* Its strings last as long as the source that gave it. */
struct source_frame {
	const char *function;	/* NULL in assembly */
	const char *file;	/* NULL if the address has no line */
	const char *directory;	/* that a relative @file is below; may be NULL */
	const char *lost_split; /* the .dwo file that would tell of inlined frames; or NULL */
	int line;
	Dwarf_Off unit;
};

struct source;

/* NULL if no debug data is found for @code, which must outlive the result. */
struct source *source_open(const struct code *code, const struct debug_search *search);
void source_free(struct source *source);

/* The text of @frame's line, or NULL; see source_texts_line(). */
const char *source_text(struct source *source, const struct source_frame *frame, const char *tree,
			struct source_change *change);

/* Fills @frames, innermost first, as 'addr2line -fi' would list them. Returns how many. */
unsigned source_lookup(struct source *source, uint64_t address,
		       struct source_frame frames[SOURCE_MAX_INLINED]);

/* The entry of the function that holds @address, and that address as its DWARF has it. */
bool source_find_function(struct source *source, uint64_t address, Dwarf_Die *function,
			  Dwarf_Addr *pc);
const struct units *source_units(const struct source *source);
