/* What data each instruction was seen to touch, by the model's events that have addresses. */
#pragma once

#include "host/profile/recording.h"

struct operands;

/* Of all such events, whatever a view selects. It is empty if the samples cannot be read. */
struct operands *operands_collect(const struct recording *recording);
void operands_free(struct operands *operands);
DEFINE_OWNED(operands);

/* Appends a comment with the commonest name, and its share unless there is no other. */
void operands_append(GString *out, struct operands *operands, uint32_t object, uint64_t address);
