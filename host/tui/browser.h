/* The terminal browser, on a recording that is complete or that is still being made. */
#pragma once

#include "host/tui/live.h"
#include "host/tui/picture.h"

/* For a live run: call it before other threads exist. */
bool browser_prepare(GError **error);

/* Returns, with the terminal as it was, when the user quits. @live may be NULL. */
bool browser_run(struct picture *picture, const struct live *live, GError **error);
