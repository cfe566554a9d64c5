#include "x86/orc.h"

#include <stdatomic.h>

#include "base/error.h"

#define RECENT_SLOTS 2048

/* Rules are sorted by address. An index by blocks of equal size narrows each search to a few. */
struct orc_table {
	uint64_t base;
	uint32_t count;
	uint32_t *offsets; /* from @base */
	struct orc_rule *rules;
	unsigned block_shift;
	uint32_t block_count;
	uint32_t *blocks; /* the last rule at or before each block's start; one extra at the end */
	/*
	 * A cache for all threads, since the same few return addresses come again and again. Each
	 * word has an offset in its low half, and the index of its rule in the high half.
	 */
	_Atomic uint64_t *recent;
};

/* The register numbers of arch/x86/include/asm/orc_types.h, up to Linux 7.0. */
static const uint8_t old_registers[16] = {
	[1] = ORC_REG_PREV_SP, [2] = ORC_REG_DX,	  [3] = ORC_REG_DI,
	[4] = ORC_REG_BP,      [5] = ORC_REG_SP,	  [6] = ORC_REG_R10,
	[7] = ORC_REG_R13,     [8] = ORC_REG_BP_INDIRECT, [9] = ORC_REG_SP_INDIRECT,
};

static uint8_t decode_register(unsigned number, enum orc_layout layout)
{
	if (layout != ORC_LAYOUT_7_1)
		return old_registers[number];
	return number <= ORC_REG_BP_INDIRECT ? (uint8_t)number : ORC_REG_NONE;
}

/* An entry is two offsets, and then twelve bits of registers and flags: its kind. */
#define KINDS (1U << 12)

static unsigned kind_at(struct bytes entries, size_t index)
{
	return bytes_uint(entries, index * ORC_ENTRY_SIZE + 4, 2) % KINDS;
}

static struct orc_rule decode_kind(unsigned kind, enum orc_layout layout)
{
	unsigned flags = kind >> 8;
	struct orc_rule rule = {
		.sp_reg = decode_register(kind & 0xf, layout),
		.bp_reg = decode_register((kind >> 4) & 0xf, layout),
	};

	if (layout >= ORC_LAYOUT_6_4) {
		rule.type = (flags & 7) <= ORC_REGS_PARTIAL ? flags & 7 : ORC_UNDEFINED;
		rule.signal = flags & 8;
	} else if (rule.sp_reg == ORC_REG_NONE) {
		bool end = flags & (layout == ORC_LAYOUT_6_3 ? 8 : 4);

		rule.type = end ? ORC_END_OF_STACK : ORC_UNDEFINED;
	} else if ((flags & 3) != 3) {
		rule.type = (uint8_t)(ORC_CALL + (flags & 3));
		rule.signal = layout == ORC_LAYOUT_6_3 ? flags & 4 : rule.type != ORC_CALL;
	}
	return rule;
}

/*
 * The rule at the start of most functions is "a call frame, at SP + 8". So the right layout is the
 * one under which the most entries have that meaning.
 */
bool orc_layout_detect(struct bytes entries, enum orc_layout *layout, GError **error)
{
	size_t count = entries.size / ORC_ENTRY_SIZE;
	size_t votes[ORC_LAYOUT_7_1 + 1] = { 0 };
	size_t starts[KINDS] = { 0 };
	bool fourth_flag = false;

	for (size_t i = 0; i < count; i++) {
		fourth_flag |= kind_at(entries, i) >> 11;
		starts[kind_at(entries, i)] += bytes_uint(entries, i * ORC_ENTRY_SIZE, 4) == 8;
	}
	for (unsigned kind = 0; kind < KINDS; kind++) {
		for (unsigned candidate = 0; starts[kind] && candidate < G_N_ELEMENTS(votes);
		     candidate++) {
			struct orc_rule rule = decode_kind(kind, candidate);

			if (rule.type == ORC_CALL && rule.sp_reg == ORC_REG_SP)
				votes[candidate] += starts[kind];
		}
	}
	/* The first two layouts get the same votes, but only the later uses a fourth flag. */
	*layout = fourth_flag ? ORC_LAYOUT_6_3 : ORC_LAYOUT_4_14;
	for (unsigned candidate = ORC_LAYOUT_6_4; candidate < G_N_ELEMENTS(votes); candidate++)
		if (votes[candidate] > votes[*layout])
			*layout = candidate;
	if (votes[*layout] <= count / 100)
		return fail(error,
			    "its ORC unwind table has a layout that this version does not know");
	return true;
}

/* The table stores each address relative to the place of its own entry. */
static int64_t ip_offset(struct bytes ips, size_t index)
{
	return (int32_t)bytes_uint(ips, index * ORC_IP_SIZE, ORC_IP_SIZE) +
	       (int64_t)(index * ORC_IP_SIZE);
}

struct sortable {
	uint32_t offset;
	struct orc_rule rule;
};

/*
 * The rules of each object file end with an "undefined" one, which can have the same address as the
 * first rule of the next file. It sorts first, so that a search finds the other.
 */
static int compare_sortable(const void *left, const void *right)
{
	const struct sortable *a = left, *b = right;

	if (a->offset != b->offset)
		return a->offset < b->offset ? -1 : 1;
	return (a->rule.type != ORC_UNDEFINED) - (b->rule.type != ORC_UNDEFINED);
}

static struct sortable sortable_at(const struct orc_table *table, uint32_t index)
{
	return (struct sortable){ table->offsets[index], table->rules[index] };
}

static bool is_sorted(const struct orc_table *table)
{
	for (uint32_t i = 1; i < table->count; i++) {
		struct sortable a = sortable_at(table, i - 1), b = sortable_at(table, i);

		if (a.offset >= b.offset && compare_sortable(&a, &b) > 0)
			return false;
	}
	return true;
}

/* Older kernels leave the sorting to their own boot. */
static void sort_rules(struct orc_table *table)
{
	g_autofree struct sortable *all = g_new(struct sortable, table->count);

	for (uint32_t i = 0; i < table->count; i++)
		all[i] = sortable_at(table, i);
	qsort(all, table->count, sizeof(*all), compare_sortable);
	for (uint32_t i = 0; i < table->count; i++) {
		table->offsets[i] = all[i].offset;
		table->rules[i] = all[i].rule;
	}
}

static void build_index(struct orc_table *table)
{
	uint64_t span = table->offsets[table->count - 1];
	uint32_t rule = 0;

	table->block_shift = 7;
	while (span >> table->block_shift > table->count)
		table->block_shift++;
	table->block_count = (uint32_t)(span >> table->block_shift) + 1;
	table->blocks = g_new(uint32_t, table->block_count + 1);
	for (uint64_t block = 0; block <= table->block_count; block++) {
		while (rule + 1 < table->count &&
		       table->offsets[rule + 1] <= block << table->block_shift)
			rule++;
		table->blocks[block] = rule;
	}
}

struct orc_table *orc_table_load(struct bytes ips, struct bytes entries, uint64_t ips_address,
				 enum orc_layout layout, GError **error)
{
	size_t count = ips.size / ORC_IP_SIZE;
	int64_t low = INT64_MAX, high = INT64_MIN;
	struct orc_rule kinds[KINDS];
	struct orc_table *table;

	if (!count || count != entries.size / ORC_ENTRY_SIZE)
		return fail_null(error, "its two ORC tables are empty or differ in length");
	if (count > ORC_MAX_ENTRIES)
		return fail_null(error, "it has more than %u ORC entries", ORC_MAX_ENTRIES);
	for (size_t i = 0; i < count; i++) {
		low = MIN(low, ip_offset(ips, i));
		high = MAX(high, ip_offset(ips, i));
	}
	if (high - low > UINT32_MAX)
		return fail_null(error, "its ORC table spans more than 4 GiB");

	for (unsigned kind = 0; kind < KINDS; kind++)
		kinds[kind] = decode_kind(kind, layout);
	table = g_new0(struct orc_table, 1);
	table->base = ips_address + (uint64_t)low;
	table->count = (uint32_t)count;
	table->offsets = g_new(uint32_t, count);
	table->rules = g_new(struct orc_rule, count);
	for (size_t i = 0; i < count; i++) {
		table->offsets[i] = (uint32_t)(ip_offset(ips, i) - low);
		table->rules[i] = kinds[kind_at(entries, i)];
		table->rules[i].sp_offset = (int16_t)bytes_uint(entries, i * ORC_ENTRY_SIZE, 2);
		table->rules[i].bp_offset = (int16_t)bytes_uint(entries, i * ORC_ENTRY_SIZE + 2, 2);
	}
	if (!is_sorted(table))
		sort_rules(table);
	build_index(table);
	table->recent = g_new(_Atomic uint64_t, RECENT_SLOTS);
	/* Each slot starts with an offset that can never match there. */
	for (size_t slot = 0; slot < RECENT_SLOTS; slot++)
		atomic_init(&table->recent[slot], slot + 1);
	return table;
}

void orc_table_free(struct orc_table *table)
{
	if (!table)
		return;
	g_free(table->offsets);
	g_free(table->rules);
	g_free(table->blocks);
	g_free(table->recent);
	g_free(table);
}

static uint32_t search(const struct orc_table *table, uint64_t offset)
{
	uint64_t block = offset >> table->block_shift;
	uint32_t low = table->blocks[block], high = table->blocks[block + 1];

	while (low < high) {
		uint32_t middle = high - (high - low) / 2;

		if (table->offsets[middle] <= offset)
			low = middle;
		else
			high = middle - 1;
	}
	return low;
}

const struct orc_rule *orc_table_find(const struct orc_table *table, uint64_t address)
{
	uint64_t offset = address - table->base;
	_Atomic uint64_t *slot = &table->recent[offset % RECENT_SLOTS];
	uint64_t recent = atomic_load_explicit(slot, memory_order_relaxed);

	if ((uint32_t)recent != offset) {
		if (offset >> table->block_shift >= table->block_count)
			return NULL;
		recent = (uint64_t)search(table, offset) << 32 | (uint32_t)offset;
		atomic_store_explicit(slot, recent, memory_order_relaxed);
	}
	return &table->rules[recent >> 32];
}
