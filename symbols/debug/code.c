#include "symbols/debug/code.h"

#include "base/file.h"

struct code *code_new(enum code_kind kind, const char *name, struct symtab *symtab)
{
	struct code *code = g_atomic_rc_box_new0(struct code);

	code->kind = kind;
	code->name = g_strdup(name);
	code->symtab = code->owned_symtab = symtab;
	code->captured = g_new0(atomic_bool, symtab->functions->len + 1);
	return code;
}

struct code *code_ref(struct code *code)
{
	return g_atomic_rc_box_acquire(code);
}

static void code_clear(void *box)
{
	struct code *code = box;

	g_free(code->name);
	g_free(code->path);
	g_free(code->build_id);
	g_free(code->file_version);
	g_free(code->captured);
	symtab_free(code->owned_symtab);
	orc_table_free(code->owned_orc);
	cfi_table_free(code->owned_cfi);
}

void code_unref(struct code *code)
{
	if (code)
		g_atomic_rc_box_release_full(code, code_clear);
}

void code_note_file(struct code *code)
{
	if (code->path && !code->file_version && !(code->build_id && *code->build_id))
		code->file_version = file_version(code->path);
}

void code_place(struct code *code, uint64_t gva, uint64_t size)
{
	code->region.start_gva = gva;
	code->region.end_gva = gva + size;
	code->region.bias = gva;
}
