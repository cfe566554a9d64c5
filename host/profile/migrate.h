/* What earlier versions left to the reader, worked out on load so that views see one format. */
#pragma once

#include "host/profile/recording.h"

/* They went by the name of @event. Returns enum event_trait. */
unsigned migrate_traits(json_object *info, json_object *event);

/* Packs "NAME=VALUE\t..." into @values. */
struct bytes migrate_fields(const char *text, struct values *values);

/*
 * --switch-output once added the host's uptime to the time of its first file, and took it from
 * that of its last. Such a file gets the time up to its last sample.
 */
void migrate_sampled_time(struct recording *recording);
