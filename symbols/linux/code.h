/* A piece of code that frames can lie in: the kernel, a module, a BPF program, a user's file. */
#pragma once

#include <stdatomic.h>

#include "symbols/linux/guest_memory.h"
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

/* @symtab is taken over. */
struct code *code_new(enum code_kind kind, const char *name, struct symtab *symtab);
struct code *code_of_kernel(const struct kernel *kernel, uint64_t slide);
struct code *code_ref(struct code *code);
void code_unref(struct code *code);
DEFINE_OWNED_WITH(code, code_unref);

/* Sets @file_version, by which a file without a build id is known again. */
void code_note_file(struct code *code);

/* Places @code at @gva, where its addresses count from. */
void code_place(struct code *code, uint64_t gva, uint64_t size);

/* Remembers what the guest has at @gva now. */
void code_add_fingerprint(struct code *code, struct guest_memory *memory, uint64_t gva,
			  size_t size);

/* False once the guest has unloaded it. Safe on the sample path. */
bool code_is_loaded(const struct code *code, struct guest_memory *memory);

static inline bool code_covers(const struct code *code, uint64_t gva)
{
	return unwind_region_covers(&code->region, gva);
}

/* Each searches one of the guest's lists for the code at @gva, and copies out what it needs. */
struct code *code_find_module(struct guest_memory *memory, uint64_t gva);
struct code *code_find_bpf(struct guest_memory *memory, uint64_t gva);
struct code *code_find_trampoline(struct guest_memory *memory, uint64_t gva);

/* These are on no list, and are known by their looks. */
struct code *code_find_thunks(struct guest_memory *memory, uint64_t gva);

/* Of uint64_t: where the text, and any init text, of each loaded module starts. */
GArray *code_list_modules(struct guest_memory *memory);

/* Writes the name of the module's variable that holds @gva. Slow: it reads all their symbols. */
bool code_name_module_data(struct guest_memory *memory, uint64_t gva, char *name, size_t size);

/* Gives a module the ORC table that the guest holds for it. */
void code_load_orc(struct code *code, struct guest_memory *memory, uint64_t ips_gva,
		   uint64_t entries_gva, uint64_t count);

/* Looks for a module's build id in the guest's @size bytes at @gva, and makes it a fingerprint. */
void code_load_build_id(struct code *code, struct guest_memory *memory, uint64_t gva,
			uint64_t size);
