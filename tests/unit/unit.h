/* What every unit test includes. */
#pragma once

#include <setjmp.h>
#include <stdarg.h>
#include <stddef.h>
#include <stdint.h>

#include <cmocka.h>

/* Ours, in base/error.h, is another. */
#undef fail

#include "base/bytes.h"

#define TEST(name) static void name(void **state)

#define RUN_TESTS(...)                                             \
	int main(void)                                             \
	{                                                          \
		const struct CMUnitTest tests[] = { __VA_ARGS__ }; \
                                                                   \
		return cmocka_run_group_tests(tests, NULL, NULL);  \
	}

#define T(name) cmocka_unit_test(name)

/* For property tests: the same numbers in every run. */
#define SEEDED(name) g_autoptr(GRand)(name) = g_rand_new_with_seed(__LINE__)

static inline uint32_t below(GRand *random, uint32_t limit)
{
	return (uint32_t)g_rand_int_range(random, 0, (int32_t)limit);
}

#define assert_contains(text, part) assert_non_null(strstr(text, part))
