/* A piece of code that frames can lie in: the kernel, a module, a BPF program, a user's file. */
#pragma once

#include <stdatomic.h>

#include "symbols/image/kernel.h"
#include "x86/unwind.h"

/* Stored in recordings: only append. */
enum code_kind {
	CODE_KERNEL,
	CODE_MODULE,
	CODE_BPF,
	CODE_TRAMPOLINE,
	CODE_USER,
};

#define CODE_MAX_FINGERPRINTS 3
#define CODE_MAX_SIZE (256 * MIB)

/* Bytes of guest memory that stay as they are for as long as the code is loaded. */
struct code_fingerprint {
	uint64_t gva;
	size_t size;
	uint8_t bytes[56];
};

/* Counted references; read-only once it is shared, except for @captured. */
struct code {
	enum code_kind kind;
	char *name;
	char *path; /* a host file with its debug data, or NULL */
	char *build_id;
	char *file_version; /* of @path, if it has no build id; or NULL */

	/*
	 * The kernel's addresses are link-time ones, a user file's are file offsets, and the
	 * others' count from their start. So equal code is equal wherever it was loaded.
	 */
	const struct symtab *symtab;
	struct unwind_region region; /* of a user file, without its place */

	struct unwind_traits traits; /* of the kernel alone */

	uint64_t link_gva; /* its place on a list in the guest, or 0 */
	unsigned fingerprint_count;
	struct code_fingerprint fingerprints[CODE_MAX_FINGERPRINTS];

	atomic_bool *captured; /* for each function: its bytes are in the recording */

	struct symtab *owned_symtab;
	struct orc_table *owned_orc;
	struct cfi_table *owned_cfi;
};

/* Takes over @symtab. */
struct code *code_new(enum code_kind kind, const char *name, struct symtab *symtab);
struct code *code_ref(struct code *code);
void code_unref(struct code *code);
DEFINE_OWNED_WITH(code, code_unref);

/* Sets @file_version, by which a file without a build id is known again. */
void code_note_file(struct code *code);

/* Places @code at @gva, where its addresses count from. */
void code_place(struct code *code, uint64_t gva, uint64_t size);

static inline bool code_covers(const struct code *code, uint64_t gva)
{
	return unwind_region_covers(&code->region, gva);
}
