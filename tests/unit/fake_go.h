/* A stripped Go program made by hand, in the layout of any release. */
#pragma once

#include "base/bytes.h"

/* "main.f" and then "main.(*T).g" start at this offset in the file, after some C. */
#define FAKE_GO_TEXT 0x40
#define FAKE_GO_FUNCTION_SIZE 0x20

struct fake_go {
	unsigned version; /* 20 for Go 1.20 */
	bool is_pie;	  /* as lld leaves it: each address is only in a relocation */
	bool is_merged;	  /* the table is amid other data */
};

GBytes *fake_go_make(const struct fake_go *go);
