/* What split debug data tells of inlined copies and arguments, as its files get lost. */
#include "base/file.h"
#include "symbols/debug/debug_cache.h"
#include "symbols/debug/inlined.h"
#include "symbols/debug/prototypes.h"
#include "tests/unit/unit.h"

static void run_in(const char *folder, const char *script)
{
	g_auto(GStrv) command = g_strdupv((char *[]){ "sh", "-ec", (char *)script, NULL });
	int status;

	assert_true(g_spawn_sync(folder, command, NULL, G_SPAWN_SEARCH_PATH, NULL, NULL, NULL, NULL,
				 &status, NULL));
	assert_int_equal(status, 0);
}

static bool finds_copy_in_main(const struct code *code)
{
	OWNED(units) units = debug_file_open(code, &(struct debug_search){ 0 }, NULL);
	g_autoptr(GHashTable) callers = g_hash_table_new(g_str_hash, g_str_equal);
	g_autoptr(GHashTable) of_f = g_hash_table_new_full(g_str_hash, g_str_equal, g_free, NULL);
	bool is_known;

	g_hash_table_insert(callers, (char *)"f", of_f);
	is_known = inlined_find_callers(units, callers);
	assert_int_equal(g_hash_table_contains(of_f, "main"), is_known);
	return is_known;
}

static bool finds_argument(const struct code *code)
{
	struct prototypes *prototypes = prototypes_from_dwarf(code, &(struct debug_search){ 0 });
	struct prototype prototype;
	bool found = prototypes->find(prototypes, "f", &prototype) && prototype.count == 1 &&
		     strcmp(prototype.parameters[0].name, "step") == 0;

	prototypes->free(prototypes);
	return found;
}

static bool never(void *context)
{
	return false;
}

TEST(a_lost_dwo_file_is_taken_from_the_cache_and_without_that_nothing_is_known)
{
	g_autofree char *folder = g_dir_make_tmp(NULL, NULL);
	g_autofree char *cache = g_build_filename(folder, "cache", NULL);
	OWNED(code) code = code_new(CODE_USER, "a", symtab_new());

	g_setenv("XDG_CACHE_HOME", cache, true);
	run_in(folder, "echo 'volatile int n; void f(int step) { n += step; }' >a.c;"
		       "echo 'int main(void) { f(n); }' >>a.c;"
		       "cc -O2 -g -gsplit-dwarf -c a.c; cc -Wl,--build-id=none a.o -o a");
	code->path = g_build_filename(folder, "a", NULL);
	code->build_id = g_strdup("");
	code_note_file(code);
	assert_true(finds_copy_in_main(code) && finds_argument(code));
	debug_cache_store(code, code->path, &(struct cancel){ never, NULL });
	run_in(folder, "rm a.dwo");
	assert_true(finds_copy_in_main(code) && finds_argument(code));
	file_remove_tree(cache);
	assert_false(finds_copy_in_main(code) || finds_argument(code));
	file_remove_tree(folder);
}

RUN_TESTS(T(a_lost_dwo_file_is_taken_from_the_cache_and_without_that_nothing_is_known))
