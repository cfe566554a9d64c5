/* What describes user code: a program with its unwind rules, and the names in it. */
#include <dwarf.h>

#include "base/file.h"
#include "symbols/debug/demangle.h"
#include "symbols/debug/perf_map.h"
#include "symbols/linux/code_user.h"
#include "tests/fuzz/fuzz.h"
#include "tests/unit/fake_go.h"
#include "tests/unit/fake_program.h"

static const uint8_t instructions[] = {
	DW_CFA_advance_loc + 1,
	DW_CFA_def_cfa_offset,
	16,
	DW_CFA_offset + 6,
	2,
	DW_CFA_remember_state,
	DW_CFA_advance_loc + 20,
	DW_CFA_def_cfa_expression,
	3,
	DW_OP_breg6,
	0x78,
	DW_OP_deref,
	DW_CFA_expression,
	3,
	2,
	DW_OP_breg6,
	0,
	DW_CFA_advance_loc1,
	40,
	DW_CFA_restore_state,
};

static void look_up(const struct cfi_table *table)
{
	struct cfi_rule rule;

	for (uint64_t at = 0; table && at <= FAKE_PROGRAM_FUNCTION_SIZE; at += 16)
		cfi_table_find(table, FAKE_PROGRAM_FUNCTION + at, &rule);
}

static void run_rules(struct bytes input)
{
	g_autoptr(GBytes) contents = fake_program_make(input);
	OWNED(elf_file) file = elf_file_open_program(contents);
	OWNED(cfi_table) table = cfi_table_load(file);

	look_up(table);
}

static void seed_rules(GByteArray *out)
{
	encode_bytes(out, instructions, sizeof(instructions));
}

/* As a vDSO, all of which the guest supplies, and then as its own debug file. */
static void run_program(struct bytes input)
{
	g_autoptr(GBytes) contents = g_bytes_new(input.data, input.size);
	OWNED(code) code = code_of_user_file(&(struct file_resolver){ 0 },
					     &(struct mapping){ .identity.size = input.size },
					     "[vdso]", contents);
	OWNED_FD fd = file_in_memory("program", input, NULL);
	g_autofree char *path = g_strdup_printf("/proc/self/fd/%d", fd);

	look_up(code->region.cfi);
	code_unref(code_with_debug_file(code, path));
}

static void seed_program(GByteArray *out)
{
	g_autoptr(GBytes) contents =
		fake_program_make((struct bytes){ instructions, sizeof(instructions) });

	encode_bytes(out, bytes_of(contents).data, bytes_of(contents).size);
}

static void seed_go(GByteArray *out)
{
	g_autoptr(GBytes) contents =
		fake_go_make(&(struct fake_go){ .version = 26, .is_pie = true });

	encode_bytes(out, bytes_of(contents).data, bytes_of(contents).size);
}

static void seed_old_go(GByteArray *out)
{
	g_autoptr(GBytes) contents =
		fake_go_make(&(struct fake_go){ .version = 2, .is_merged = true });

	encode_bytes(out, bytes_of(contents).data, bytes_of(contents).size);
}

static void run_perf_map(struct bytes input)
{
	symtab_free(perf_map_parse(input));
}

static void seed_perf_map(GByteArray *out)
{
	seed_text(out, "1000 100 a b\n0x1010 0x10 c\n1018 0 d\n7fffffffffffffff ffffffff e");
}

static void run_names(struct bytes input)
{
	g_autofree char *text =
		g_strndup((const char *)input.data, MIN(input.size, SYMTAB_MAX_NAME));
	g_auto(GStrv) symbols = g_strsplit(text ?: "", "\n", 4);

	for (char **symbol = symbols; *symbol; symbol++) {
		g_free(demangle(*symbol));
		demangle_stem_length(*symbol);
	}
}

static void seed_names(GByteArray *out)
{
	seed_text(out, "_ZN1a1BIiE1fIJiiEEEvDpT_.cold\n_RINvCs1_1a1fRShEB2_\n"
		       "_ZN1a9$LT$b$GT$17h0123456789abcdefE@plt");
}

const struct fuzz_target fuzz_user_targets[] = {
	{ "eh-frame", run_rules, seed_rules },
	{ "program", run_program, seed_program },
	{ "go", run_program, seed_go },
	{ "old-go", run_program, seed_old_go },
	{ "perf-map", run_perf_map, seed_perf_map },
	{ "names", run_names, seed_names },
	{ 0 },
};
