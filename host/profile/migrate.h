/* What formats 1 and 2 left to the reader, worked out on load so that views see one format. */
#pragma once

#include "host/base/info.h"
#include "host/profile/format.h"
#include "symbols/value.h"

/* They went by the name of @event. Returns enum event_trait. */
unsigned migrate_traits(json_object *info, json_object *event);

/* Packs "NAME=VALUE\t..." into @values. */
struct bytes migrate_fields(const char *text, struct values *values);
