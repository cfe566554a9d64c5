/* What record prints once the guest has ended, and the exit code that goes with it. */
#pragma once

#include "host/cli/record_options.h"
#include "host/record/session.h"

/* Only says why the run ended. */
int summary_explain_end(const struct record_options *options, const struct session_result *result);

int summary_print(const struct record_options *options, const struct session_result *result);
