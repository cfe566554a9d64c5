/* The terminal browser, on a recording that is complete or that is still being made. */
#pragma once

#include "host/tui/picture.h"

enum live_state {
	LIVE_RUNNING,
	LIVE_ENDED, /* the last picture stays */
	LIVE_OVER,  /* the browser closes */
};

/* All that the browser knows of the run that makes its recording. */
struct live {
	uint64_t interval_ns;
	bool stopped; /* sampling is, at first */
	const char *save_path;

	void *context;
	/* Once it is not LIVE_RUNNING, the recording is complete. */
	enum live_state (*state)(void *context);
	/* "start", "stop" or "reset". */
	bool (*control)(void *context, const char *word, GError **error);
	bool (*save)(void *context, const char *path, GError **error);
};

/* For a live run: call it before other threads exist. */
bool browser_prepare(GError **error);

/* Returns, with the terminal as it was, when the user quits. @live may be NULL. */
bool browser_run(struct picture *picture, const struct live *live, GError **error);
