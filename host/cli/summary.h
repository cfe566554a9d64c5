/* What record prints once the guest has ended, and the exit code that goes with it. */
#pragma once

#include "host/cli/record_options.h"
#include "host/session/run.h"

/* Only says why the run ended. */
int summary_explain_end(const struct record_options *options, const struct session_result *result);

int summary_print(const struct record_options *options, const struct session_result *result);

/* Prints the notes and the stand-ins of a prepared run. Returns how many notes that were. */
guint summary_say_start(const struct run *run);
void summary_say_notes(const struct run *run, guint said);
