/* The guest's network, which needs no root. */
#pragma once

#include "base/child.h"

/* Both are as the user gave them, and either may be NULL. */
struct network_options {
	char *mode;
	char **forwards;
};

bool network_check(const struct network_options *options, GError **error);

/* Returns a datagram socket that carries Ethernet frames to and from @router, or -1. */
int network_start(struct child *router, const struct network_options *options, GError **error);
