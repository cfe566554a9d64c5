/* The debug data of the code in one recording, opened as it is needed. */
#pragma once

#include "host/profile/recording.h"
#include "symbols/debug/source.h"

struct sources;

/* @places are the user's; those that the recording names are added. Misses go to @warnings. */
struct sources *sources_new(const struct recording *recording, char *const *places,
			    GPtrArray *warnings);
void sources_free(struct sources *sources);
DEFINE_OWNED(sources);

/* Gives user code that was recorded without names those of any debug file that is found now. */
void sources_name_user_code(struct recording *recording, char *const *places);

/* As source_lookup(); 0 without debug data. */
unsigned sources_lookup(struct sources *sources, const struct place *place,
			struct source_frame frames[SOURCE_MAX_INLINED]);

/*
 * The line of @frame, which sources_lookup() gave for @code, as it was compiled; or "". @tree is
 * where the sources are now, or NULL.
 */
char *sources_text(struct sources *sources, const struct code *code,
		   const struct source_frame *frame, const char *tree);

/* "file:line", without the folder in which it was compiled. */
char *sources_location(const struct source_frame *frame);
