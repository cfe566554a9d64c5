/* Shared by the commands that read recordings: the options that select samples, and loading. */
#pragma once

#include "host/cli/cli.h"
#include "host/output/file_rule.h"
#include "host/profile/profile.h"

#define VIEW_MAX_OPTIONS 20

struct view {
	struct profile_options options;
	gboolean inlined, mangled, stdio;
	char **inputs;
	char *vmlinux;
	char **debug;
	GOptionEntry entries[VIEW_MAX_OPTIONS];
	GPtrArray *places;
	GPtrArray *recordings;
};

struct view *view_new(void);
void view_free(struct view *view);
DEFINE_OWNED(view);

/* Opens @paths, or the default recording if there are none. */
bool view_open(struct view *view, char **paths, GError **error);

/* Sums the open recordings, and prints their warnings. */
struct profile *view_profile(struct view *view, GError **error);

/* Prints what made @profile to standard error, for an output that has no room for it. */
void view_say_header(const struct profile *profile);

/* What an open view reads, for a command to check its outputs against. */
struct file_rule *view_files(const struct view *view);
