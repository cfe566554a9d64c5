/* The guest's clocks. */
#pragma once

#include <time.h>

#define NS_PER_S 1000000000L

static inline long now_ns(clockid_t clock)
{
	struct timespec now = { 0 };

	clock_gettime(clock, &now);
	return now.tv_sec * NS_PER_S + now.tv_nsec;
}
