/* Finding the code that a running kernel has loaded, and checking that it is still there. */
#pragma once

#include "symbols/debug/code.h"
#include "symbols/linux/guest_memory.h"

struct code *code_of_kernel(const struct kernel *kernel, uint64_t slide);

/* Remembers what the guest has at @gva now. */
void code_add_fingerprint(struct code *code, struct guest_memory *memory, uint64_t gva,
			  size_t size);

/* False once the guest has unloaded it. Safe on the sample path. */
bool code_is_loaded(const struct code *code, struct guest_memory *memory);

/* Each searches one of the guest's lists for the code at @gva, and copies out what it needs. */
struct code *code_find_module(struct guest_memory *memory, uint64_t gva);
struct code *code_find_bpf(struct guest_memory *memory, uint64_t gva);
struct code *code_find_trampoline(struct guest_memory *memory, uint64_t gva);

/* The thunks that the kernel allocates are on no list, and are recognized by their bytes. */
struct code *code_find_thunks(struct guest_memory *memory, uint64_t gva);

/* An array of uint64_t: where the text, and any init text, of each loaded module starts. */
GArray *code_list_modules(struct guest_memory *memory);

#define KSYM_NAME_SIZE 512

struct variable_at {
	char name[KSYM_NAME_SIZE];
	uint64_t offset;
	uint64_t module_text_gva; /* 0 for one of the kernel itself */
};

/* The module's variable that holds @gva. Slow: it reads the symbols of all modules. */
bool code_find_module_variable(struct guest_memory *memory, uint64_t gva,
			       struct variable_at *variable);

/* The BTF that the guest holds for @module, or NULL. */
GBytes *code_read_module_btf(const struct code *module, struct guest_memory *memory);

/* Gives a module the ORC table that the guest holds for it. */
void code_load_orc(struct code *code, struct guest_memory *memory, uint64_t ips_gva,
		   uint64_t entries_gva, uint64_t count);

/* Looks for a module's build id in the guest's @size bytes at @gva, and makes it a fingerprint. */
void code_load_build_id(struct code *code, struct guest_memory *memory, uint64_t gva,
			uint64_t size);
