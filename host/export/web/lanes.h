/* All that the page can choose samples by, apart from time. A lane is one combination. */
#pragma once

#include "host/profile/recording.h"

struct lanes;

struct lanes *lanes_new(void);
void lanes_free(struct lanes *lanes);

/* The samples that follow are of @recording, and of the page's event with that index. */
void lanes_begin(struct lanes *lanes, const struct recording *recording, uint32_t event);
uint32_t lanes_find(struct lanes *lanes, const struct sample_row *sample);

/* Sets "lanes", and the "tasks" and "phases" that they refer to. */
void lanes_describe(const struct lanes *lanes, json_object *data);
