/* Counts as the JSON that docs/count.md describes, and that JSON as a table for people. */
#pragma once

#include "base/json.h"
#include "host/count/counts.h"

#define DOCUMENT_NEVER_SCHEDULED                                                               \
	"it never had a hardware counter\nCount fewer events at once, or stop what else uses " \
	"the counters."

json_object *document_make(const struct counts *counts, enum span span);
void table_append(GString *out, json_object *document);
