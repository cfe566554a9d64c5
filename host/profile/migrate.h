/* What earlier versions left to the reader, worked out on load so that views see one format. */
#pragma once

#include "host/profile/recording.h"

/* The enum event_trait of an event that has none recorded, going by its name. */
unsigned migrate_traits(const struct run_facts *facts, const struct event_facts *event);

/* Packs "NAME=VALUE\t..." into @values. */
struct bytes migrate_fields(const char *text, struct values *values);

/*
 * --switch-output once added the host's uptime to the time of its first file, and took it from
 * that of its last. Such a file gets the time up to its last sample.
 */
void migrate_sampled_time(struct recording *recording);
