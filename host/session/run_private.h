/* The steps of a run that have files of their own. */
#pragma once

#include "host/session/run.h"

/* Each chooses the guest's target, and adds to @notes what the user should know. */
struct guest *attached_open(const struct run_options *options, GPtrArray *notes, GError **error);
struct guest *booted_open(const struct run_options *options, GPtrArray *notes, GError **error);

/* What each file of @run begins with. */
struct run_facts *describe_start(const struct run *run);

/* @facts borrows from @result. */
void describe_end(struct run_facts *facts, const struct session_result *result,
		  const GPtrArray *notes);
