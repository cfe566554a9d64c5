/*
 * The call frame information of a user's file, in its .eh_frame, as one compact rule for an
 * address.
 *
 * The CFA, or canonical frame address, is the stack pointer just before the call of a function.
 * A rule says how to find it, and then where the caller's registers are.
 */
#pragma once

#include "base/elf_file.h"
#include "x86/regs.h"

/* The largest .eh_frame that is read, and the largest entry for one function. */
#define CFI_MAX_SIZE (128 * MIB)
#define CFI_MAX_ENTRY_SIZE (128 * KIB)

/* Further registers, whose numbers follow those of enum gpr. */
enum cfi_register {
	CFI_IP = GPR_COUNT,
	CFI_CFA,
	CFI_REGISTERS,
};

enum cfi_kind {
	CFI_ABSENT,   /* the file says nothing of this address */
	CFI_UNUSABLE, /* what it says is damaged, or too complex for a rule */
	CFI_OUTERMOST,
	CFI_CALL,
	CFI_SIGNAL, /* the next frame was interrupted: its address is not a return address */
};

enum cfi_how {
	CFI_SAME,
	CFI_LOST,
	CFI_IS, /* the value is @base + @offset */
	CFI_AT, /* the value is in memory there */
};

struct cfi_change {
	uint8_t target;
	uint8_t base : 6;
	uint8_t how : 2;
	int16_t offset;
};

struct cfi_rule {
	uint8_t kind;
	uint8_t cfa_base;
	bool cfa_indirect; /* the CFA is the word at @cfa_base + @cfa_offset, plus @cfa_addend */
	uint8_t count;
	int32_t cfa_offset;
	int32_t cfa_addend;
	struct cfi_change changes[CFI_CFA]; /* of the registers that are not the same */
};

struct cfi_table;

/* NULL if @file has no .eh_frame. The table holds a copy, and is read-only. */
struct cfi_table *cfi_table_load(const struct elf_file *file);
void cfi_table_free(struct cfi_table *table);
DEFINE_OWNED(cfi_table);

/* The rule for the instruction at @file_offset. Safe on the sample path. */
void cfi_table_find(const struct cfi_table *table, uint64_t file_offset, struct cfi_rule *rule);

#define CFI_CACHE_BITS 8

/* The rules that one thread has used last. It starts zeroed, and its tables must outlive it. */
struct cfi_cache {
	struct cfi_cache_set {
		struct {
			const struct cfi_table *table;
			uint64_t file_offset;
		} keys[2];
		unsigned last;
		struct cfi_rule rules[2];
	} sets[1 << CFI_CACHE_BITS];
};

/* As cfi_table_find(). The rule is good until the next call. */
static inline const struct cfi_rule *cfi_cache_find(struct cfi_cache *cache,
						    const struct cfi_table *table,
						    uint64_t file_offset)
{
	const uint64_t golden_ratio = 0x9e3779b97f4a7c15;
	struct cfi_cache_set *set = &cache->sets[(file_offset + (uintptr_t)table) * golden_ratio >>
						 (64 - CFI_CACHE_BITS)];

	for (unsigned way = 0; way < 2; way++)
		if (set->keys[way].file_offset == file_offset && set->keys[way].table == table)
			return &set->rules[set->last = way];
	set->last ^= 1;
	set->keys[set->last].table = table;
	set->keys[set->last].file_offset = file_offset;
	cfi_table_find(table, file_offset, &set->rules[set->last]);
	return &set->rules[set->last];
}
