/*
 * Tells true sharing from false, by the bytes that each core uses in a line. A transfer is true
 * sharing if it would be needed with every byte in a line of its own. A line is watched from its
 * first transfer on, so one for an earlier write is of neither kind.
 */
#pragma once

#include "host/model/table.h"
#include "host/model/transfer.h"

struct sharing;

struct sharing *sharing_new(unsigned cores, struct pool *pool);

/* For every access that @core makes to data. */
void sharing_note(struct sharing *sharing, unsigned core, uint64_t line, struct line_use use);

/* Before that, if the line had to come from another core. Sets the kind and the other's use. */
void sharing_explain(struct sharing *sharing, unsigned core, uint64_t line,
		     struct transfer *transfer);
