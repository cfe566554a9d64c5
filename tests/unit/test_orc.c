/* The tables here are laid out as arch/x86/include/asm/orc_types.h has been in each release. */
#include "base/encode.h"
#include "tests/unit/unit.h"
#include "x86/orc.h"

#define TEXT 0xffffffff81000000
#define IPS 0xffffffff82000000

enum {
	CALL,
	FRAMED,
	REGS,
	PARTIAL,
	END,
	UNDEFINED,
	KINDS
};

/* The last two bytes of an entry: the registers, then the flags. */
static const uint16_t encodings[][KINDS] = {
	[ORC_LAYOUT_4_14] = { 0x0005, 0x0014, 0x0105, 0x0205, 0x0400, 0x0000 },
	[ORC_LAYOUT_6_3] = { 0x0005, 0x0014, 0x0505, 0x0605, 0x0800, 0x0000 },
	[ORC_LAYOUT_6_4] = { 0x0205, 0x0214, 0x0b05, 0x0c05, 0x0100, 0x0000 },
	[ORC_LAYOUT_7_1] = { 0x0203, 0x0284, 0x0b03, 0x0c03, 0x0100, 0x0000 },
};

static const struct orc_rule meanings[KINDS] = {
	{ 8, 0, ORC_REG_SP, ORC_REG_NONE, ORC_CALL, false },
	{ 16, -16, ORC_REG_BP, ORC_REG_PREV_SP, ORC_CALL, false },
	{ 0, 0, ORC_REG_SP, ORC_REG_NONE, ORC_REGS, true },
	{ 0, 0, ORC_REG_SP, ORC_REG_NONE, ORC_REGS_PARTIAL, true },
	{ .type = ORC_END_OF_STACK },
	{ .type = ORC_UNDEFINED },
};

static void add(GByteArray *ips, GByteArray *entries, uint64_t address, unsigned kind,
		unsigned layout)
{
	encode_uint(ips, address - (IPS + ips->len), 4);
	encode_uint(entries, (uint16_t)meanings[kind].sp_offset, 2);
	encode_uint(entries, (uint16_t)meanings[kind].bp_offset, 2);
	encode_uint(entries, encodings[layout][kind], 2);
}

TEST(each_layout_is_told_from_its_entries_and_reads_the_same)
{
	for (unsigned layout = 0; layout < G_N_ELEMENTS(encodings); layout++) {
		g_autoptr(GByteArray) ips = g_byte_array_new();
		g_autoptr(GByteArray) entries = g_byte_array_new();
		OWNED(orc_table) table = NULL;
		enum orc_layout detected;

		for (uint64_t i = 0; i < 600; i++)
			add(ips, entries, TEXT + 16 * i, i % KINDS, layout);
		assert_true(orc_layout_detect(bytes_of_array(entries), &detected, NULL));
		assert_int_equal(detected, layout);
		table = orc_table_load(bytes_of_array(ips), bytes_of_array(entries), IPS, detected,
				       NULL);
		for (uint64_t i = 0; i < 600; i++)
			assert_memory_equal(orc_table_find(table, TEXT + 16 * i + 15),
					    &meanings[i % KINDS], sizeof(struct orc_rule));
		assert_null(orc_table_find(table, TEXT - 1));
	}
}

TEST(an_unsorted_table_finds_what_a_linear_search_does)
{
	g_autoptr(GByteArray) ips = g_byte_array_new();
	g_autoptr(GByteArray) entries = g_byte_array_new();
	g_autofree uint8_t *kinds = g_malloc0(100000); /* by offset, plus one */
	OWNED(orc_table) table = NULL;
	unsigned in_force = 0;
	SEEDED(random);

	for (unsigned i = 0; i < 2000; i++) {
		uint32_t offset = i ? below(random, 1 + below(random, 99999)) : 99999;

		if (kinds[offset])
			continue;
		kinds[offset] = (uint8_t)(1 + below(random, UNDEFINED));
		add(ips, entries, TEXT + offset, kinds[offset] - 1U, ORC_LAYOUT_4_14);
		add(ips, entries, TEXT + offset, UNDEFINED, ORC_LAYOUT_4_14);
	}
	table = orc_table_load(bytes_of_array(ips), bytes_of_array(entries), IPS, ORC_LAYOUT_4_14,
			       NULL);
	for (unsigned offset = 0; offset < 100000; offset++) {
		in_force = kinds[offset] ?: in_force;
		/* The second answer is a remembered one. */
		for (unsigned asked = 0; in_force && asked < 2; asked++)
			assert_memory_equal(orc_table_find(table, TEXT + offset),
					    &meanings[in_force - 1], sizeof(struct orc_rule));
	}
}

TEST(an_unknown_layout_and_tables_of_two_lengths_are_refused)
{
	uint8_t noise[600];
	enum orc_layout layout;

	memset(noise, 0x7f, sizeof(noise));
	assert_false(orc_layout_detect((struct bytes){ noise, sizeof(noise) }, &layout, NULL));
	assert_null(orc_table_load((struct bytes){ noise, 40 }, (struct bytes){ noise, 54 }, IPS,
				   ORC_LAYOUT_6_4, NULL));
}

RUN_TESTS(T(each_layout_is_told_from_its_entries_and_reads_the_same),
	  T(an_unsorted_table_finds_what_a_linear_search_does),
	  T(an_unknown_layout_and_tables_of_two_lengths_are_refused))
