/* The page's section on timed calls. It is markup, so that it needs no script. */
#pragma once

#include "host/export/export.h"

/* Puts it below the header of the page in job->out, if the recordings have durations. */
bool histograms_insert(const struct export_job *job, GError **error);
