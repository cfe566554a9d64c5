/*
 * fuzz --TARGET [LIBFUZZER-FLAG...] CORPUS: puts the target's seed in CORPUS, and fuzzes from it.
 */
#include <stdio.h>

#include "tests/fuzz/fuzz.h"

int LLVMFuzzerInitialize(int *argc, char ***argv);
int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size);

static const struct fuzz_target *const groups[] = { fuzz_kernel_targets, fuzz_profile_targets,
						    fuzz_guest_targets, fuzz_user_targets };
static const struct fuzz_target *chosen;

static void write_seed(const char *corpus)
{
	g_autofree char *path = g_build_filename(corpus, "seed", NULL);
	g_autoptr(GByteArray) seed = g_byte_array_new();

	chosen->seed(seed);
	g_file_set_contents(path, (const char *)seed->data, seed->len, NULL);
}

/* Without a target, it lists them. */
int LLVMFuzzerInitialize(int *argc, char ***argv)
{
	for (size_t i = 0; i < G_N_ELEMENTS(groups); i++) {
		for (const struct fuzz_target *target = groups[i]; target->name; target++) {
			if (*argc < 2)
				puts(target->name);
			else if (g_str_has_prefix((*argv)[1], "--") &&
				 strcmp((*argv)[1] + 2, target->name) == 0)
				chosen = target;
		}
	}
	if (!chosen)
		exit(*argc < 2 ? 0 : 2);
	if (g_file_test((*argv)[*argc - 1], G_FILE_TEST_IS_DIR))
		write_seed((*argv)[*argc - 1]);
	return 0;
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
	chosen->run((struct bytes){ data, size });
	return 0;
}
