/* How long work learns that it is no longer wanted. Once it is not, it never is again. */
#pragma once

#include <stdbool.h>

struct cancel {
	bool (*is_asked)(void *context);
	void *context;
};

static inline bool cancel_is_asked(const struct cancel *cancel)
{
	return cancel->is_asked(cancel->context);
}
