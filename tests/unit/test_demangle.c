/* The limits of demangling. The system tests compare real names with c++filt. */
#include "symbols/debug/demangle.h"
#include "tests/unit/unit.h"

static void assert_demangled(const char *symbol, const char *expected)
{
	g_autofree char *name = demangle(symbol);

	assert_string_equal(name, expected);
}

/* f(A, B<A, A>, B<B<A, A>, B<A, A> >, ...): each argument is twice the one before. */
static char *doubling(unsigned times)
{
	GString *symbol = g_string_new("_Z1f1A1BIS_S_E");

	for (unsigned i = 0; i < times; i++) {
		char last = "123456789ABCDEFGHIJKLMNOPQRSTUVWXYZ"[i];

		g_string_append_printf(symbol, "S0_IS%c_S%c_E", last, last);
	}
	return g_string_free(symbol, false);
}

TEST(a_name_that_explodes_stays_as_it_is)
{
	g_autofree char *small = doubling(1), *huge = doubling(35);

	assert_demangled(small, "f(A, B<A, A>, B<B<A, A>, B<A, A> >)");
	assert_demangled(huge, huge);
}

/* It binds 62^10 lifetimes, in a part of the name that is not printed. */
TEST(a_name_that_never_ends_stays_as_it_is)
{
	const char *endless = "_RNvC1a1bINvC1a1bFGzzzzzzzzzz_EuE";

	assert_demangled(endless, endless);
	assert_demangled(endless, endless);
	assert_demangled("_RNvC1a1bINvC1a1bFGz_EuE", "a[0]::b");
}

TEST(other_names_stay_as_they_are)
{
	assert_demangled("i", "i");
	assert_demangled("_Z", "_Z");
	assert_demangled("_Restart", "_Restart");
	assert_demangled("_Z1fv@plt", "f()@plt");
}

TEST(the_dots_of_a_rust_name_are_not_those_of_a_copy)
{
	assert_int_equal(demangle_stem_length("f.isra.0"), 1);
	assert_int_equal(demangle_stem_length(".f"), 2);
	assert_int_equal(demangle_stem_length("_ZN4a..b17h0123456789abcdefE.llvm.7"),
			 strlen("_ZN4a..b17h0123456789abcdefE"));
}

TEST(the_dots_of_go_and_java_are_not_those_of_a_copy)
{
	static const char *const names[] = { "main.small", "main.(*Box).Spin", "main.part",
					     "runtime.coldStart", "java.lang.String.hashCode" };

	for (size_t i = 0; i < G_N_ELEMENTS(names); i++)
		assert_int_equal(demangle_stem_length(names[i]), strlen(names[i]));
	assert_false(demangle_is_named("runtime.gcDrain", "runtime"));
	assert_int_equal(demangle_stem_length("f.cold"), 1);
	assert_int_equal(demangle_stem_length("f.123"), 1);
}

TEST(a_plain_name_means_its_copies_and_no_other_function)
{
	assert_true(demangle_is_named("f.isra.0", "f"));
	assert_true(demangle_is_named("f.part.0.cold", "f.part.0"));
	assert_true(demangle_is_named("_Z1fv.constprop.0", "f()"));
	assert_true(demangle_is_named("_Z1fv.constprop.0", "_Z1fv"));
	assert_false(demangle_is_named("f", "f.isra.0"));
	assert_false(demangle_is_named("f.isra.10", "f.isra.1"));
	assert_false(demangle_is_named("fg.isra.0", "f"));
	assert_false(demangle_is_named("_ZN4a..b17h0123456789abcdefE", "_ZN4a"));
}

RUN_TESTS(T(the_dots_of_go_and_java_are_not_those_of_a_copy),
	  T(a_plain_name_means_its_copies_and_no_other_function),
	  T(a_name_that_explodes_stays_as_it_is), T(a_name_that_never_ends_stays_as_it_is),
	  T(other_names_stay_as_they_are), T(the_dots_of_a_rust_name_are_not_those_of_a_copy))
