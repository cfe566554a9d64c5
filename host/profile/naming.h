/* From the stacks of one recording to paths of functions in a profile's call tree. */
#pragma once

#include "host/profile/grouping.h"

struct naming;

/* With @sources, which may be NULL, inlined functions become frames. */
struct naming *naming_new(struct profile *profile, const struct recording *recording,
			  struct sources *sources);
void naming_free(struct naming *naming);
DEFINE_OWNED(naming);

struct profile_function *naming_function(struct naming *naming, const struct place *place);

/* The node of a frame: that of its caller if it is left out, so 0 at the root. */
uint32_t naming_frame_node(struct naming *naming, uint32_t frame);

/* The node that @sample's own time belongs to. */
uint32_t naming_node(struct naming *naming, const struct sample_row *sample);
