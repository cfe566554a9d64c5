/* How slow work finds out that it has been cancelled. Once is_asked() is true, it stays true. */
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
