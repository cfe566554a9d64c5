/* When debug data can tell that a function has no inlined copy. */
#include "base/file.h"
#include "symbols/debug/inlined.h"
#include "tests/unit/unit.h"

static void run_in(const char *folder, const char *script)
{
	g_auto(GStrv) command = g_strdupv((char *[]){ "sh", "-ec", (char *)script, NULL });
	int status;

	assert_true(g_spawn_sync(folder, command, NULL, G_SPAWN_SEARCH_PATH, NULL, NULL, NULL, NULL,
				 &status, NULL));
	assert_int_equal(status, 0);
}

TEST(without_a_dwo_file_the_copies_are_unknown)
{
	g_autofree char *folder = g_dir_make_tmp(NULL, NULL);
	g_autofree char *program = g_build_filename(folder, "a", NULL);
	g_autoptr(GHashTable) callers = g_hash_table_new(g_str_hash, g_str_equal);
	g_autoptr(GHashTable) of_f = g_hash_table_new_full(g_str_hash, g_str_equal, g_free, NULL);

	g_hash_table_insert(callers, (char *)"f", of_f);
	run_in(folder, "echo 'volatile int n; void f(void) { n++; } int main(void) { f(); }' >a.c;"
		       "cc -O2 -g -gsplit-dwarf -c a.c; cc a.o -o a");
	assert_true(inlined_find_callers(program, callers));
	assert_true(g_hash_table_contains(of_f, "main"));
	run_in(folder, "rm a.dwo");
	assert_false(inlined_find_callers(program, callers));
	file_remove_tree(folder);
}

RUN_TESTS(T(without_a_dwo_file_the_copies_are_unknown))
