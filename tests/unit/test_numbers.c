#include "base/number.h"
#include "host/compare/budget.h"
#include "host/profile/filter.h"
#include "symbols/image/map.h"
#include "tests/unit/unit.h"

static const char *const never_numbers[] = {
	"",	 " ",	".",   " 1", "1 ", "+1", "--1", "1,5", "1,000", "1 000",  "1_000",
	"1.2.3", "nan", "inf", "0x", "1x", "1e", "１",	"1\n", "1e999", "1e-999", "0x0x1",
};

TEST(a_number_is_read_whole_or_refused)
{
	uint64_t whole;
	double number;

	for (size_t i = 0; i < G_N_ELEMENTS(never_numbers); i++) {
		assert_false(number_parse(never_numbers[i], NULL, -1e300, 1e300, &number));
		assert_false(number_parse_whole(never_numbers[i], 10, 0, UINT64_MAX, &whole));
		assert_false(number_parse_literal(never_numbers[i], &whole));
	}
	assert_false(number_parse("0x10", NULL, 0, 100, &number));
	assert_false(number_parse("-0", NULL, 0, 100, &number));
	assert_true(number_parse("010", NULL, 0, 100, &number) && number == 10);
	assert_true(number_parse_whole("010", 10, 0, 10, &whole) && whole == 10);
	assert_false(number_parse_whole("18446744073709551616", 10, 0, UINT64_MAX, &whole));
}

TEST(the_bounds_are_of_the_number_with_its_unit)
{
	static const struct number_unit units[] = { { "k", 1000 }, { 0 } };
	double number;

	assert_true(number_parse(".5k", units, 500, 500, &number) && number == 500);
	assert_true(number_parse("2.5E-1 K", units, 0, 500, &number) && number == 250);
	assert_false(number_parse("0.6k", units, 0, 500, &number));
	assert_false(number_parse("0.4", units, 0, 500, &number));
	assert_false(number_parse("0.4kk", units, 0, 500, &number));
}

TEST(a_filter_takes_the_numbers_of_c_that_fit_64_bits)
{
	static const char *const refused[] = {
		"a == 4k",
		"a != 1,000",
		"a == 1.5",
		"a == 09",
		"a == .5",
		"a == 0x",
		"a == 18446744073709551616",
		"a < -9223372036854775809",
	};
	OWNED(filter) texts = filter_parse("a == '4k' || a ~ 7z*", NULL);
	uint64_t value;

	assert_non_null(texts);
	for (size_t i = 0; i < G_N_ELEMENTS(refused); i++)
		assert_null(filter_parse(refused[i], NULL));
	assert_true(number_parse_literal("0644", &value) && value == 420);
	assert_true(number_parse_literal("-0X1f", &value) && (int64_t)value == -31);
	assert_true(number_parse_literal("-9223372036854775808", &value) && value == 1ULL << 63);
}

static GArray *budgets_of(const char *first_line, GError **error)
{
	g_autofree char *text = g_strconcat(first_line, "\nlast self 1%\n", NULL);

	return budgets_parse(text, "budgets", error);
}

TEST(a_budget_has_the_limit_that_was_written)
{
	static const struct {
		const char *line;
		double percentile, limit;
	} cases[] = {
		{ "f p99.9 1.5ms", 99.9, 1500000 },
		{ "f,p99,5ms,,", 99, 5000000 },
		{ "\"f\";\"MAX\";\"2\";\"µs\"", 100, 2000 },
		{ "f, p50, 2 s # or so", 50, 2e9 },
		{ "f total <= 2.5 %", 0, 2.5 },
		{ "f, self ,5%", 0, 5 },
		{ "Symbol calls 010", 0, 10 },
	};

	for (size_t i = 0; i < G_N_ELEMENTS(cases); i++) {
		g_autoptr(GArray) budgets = budgets_of(cases[i].line, NULL);
		const struct budget *budget;

		assert_non_null(budgets);
		assert_int_equal(budgets->len, 2);
		budget = &g_array_index(budgets, struct budget, 0);
		assert_true(budget->percentile == cases[i].percentile);
		assert_true(budget->limit == cases[i].limit);
	}
}

TEST(a_budget_with_a_mistake_is_refused_even_on_the_first_line)
{
	static const char *const lines[] = {
		"f p99 1,5ms",	    "f p99,9 2ms",	  "f,p99,9,2ms",
		"f;p99;\"1,5 ms\"", "f p99 1 500us",	  "f p99 1 .5ms",
		"f p99 0x10ms",	    "f p99 -0ms",	  "f p99 infs",
		"f p0 1ms",	    "f p99 1 e3us",	  "f p99 1m s",
		"f self 1,5%",	    "f self ,5%",	  "f self 0x1%",
		"f self 101%",	    "f self >= 5%",	  "f calls 1,000",
		"f calls 1.000",    "f calls 0x10",	  "f calls 99999999999999999999",
		"f total",	    "f total thirty",	  "f totl many",
		"vfs_read",	    "Foo total",	  "Foo bar baz calls 1",
		"Foo totl 5%",	    "ZSTD_compress totl",
	};

	for (size_t i = 0; i < G_N_ELEMENTS(lines); i++) {
		g_autoptr(GError) error = NULL;

		assert_null(budgets_of(lines[i], &error));
		assert_contains(error->message, "line 1 of");
		assert_contains(error->message, lines[i]);
	}
}

TEST(titles_and_column_heads_may_precede_the_budgets)
{
	g_autoptr(GArray) budgets = budgets_of(
		"Budgets of Linux 6.12,,\nMade on 2026-03-01\nOwner: us\n\nfunction,measure,limit",
		NULL);

	assert_non_null(budgets);
	assert_int_equal(budgets->len, 1);
	assert_null(budgets_of("f self 1%\nMore budgets", NULL));
}

TEST(a_bad_address_in_a_map_is_refused_even_on_the_first_line)
{
	static const char *const addresses[] = { "1ffffffff81000000", "ffffffff8100000g", "1,8E+19",
						 "0x" };

	for (size_t i = 0; i < G_N_ELEMENTS(addresses); i++) {
		g_autofree char *text =
			g_strconcat(addresses[i], " T first\nffffffff81000010 T second\n", NULL);
		g_autoptr(GError) error = NULL;

		assert_null(map_parse(text, "map", &error));
		assert_contains(error->message, "line 1 of");
	}
}

RUN_TESTS(T(a_number_is_read_whole_or_refused), T(the_bounds_are_of_the_number_with_its_unit),
	  T(a_filter_takes_the_numbers_of_c_that_fit_64_bits),
	  T(a_budget_has_the_limit_that_was_written),
	  T(a_budget_with_a_mistake_is_refused_even_on_the_first_line),
	  T(titles_and_column_heads_may_precede_the_budgets),
	  T(a_bad_address_in_a_map_is_refused_even_on_the_first_line))
