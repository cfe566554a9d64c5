/* A program or library that a guest process has mapped. */
#pragma once

#include "symbols/code.h"
#include "symbols/mapping.h"

/* It has symbols if @contents, which may be NULL, is the very file that the guest has mapped. */
struct code *code_of_user_file(struct guest *guest, const struct mapping *mapping,
			       const char *guest_path, GBytes *contents, const char *host_path);
