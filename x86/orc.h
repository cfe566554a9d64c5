/* ORC unwind tables, converted on load so that callers see one layout. */
#pragma once

#include "base/bytes.h"
#include "base/owned.h"

#define ORC_IP_SIZE 4
#define ORC_ENTRY_SIZE 6
#define ORC_MAX_ENTRIES (16U << 20)

/* Named for the mainline release that brought each; vendors backport them. */
enum orc_layout {
	ORC_LAYOUT_4_14,
	ORC_LAYOUT_6_3,
	ORC_LAYOUT_6_4,
	ORC_LAYOUT_7_1,
};

enum orc_type {
	ORC_UNDEFINED,
	ORC_END_OF_STACK,
	ORC_CALL,
	ORC_REGS,
	ORC_REGS_PARTIAL,
};

enum orc_reg {
	ORC_REG_NONE,
	ORC_REG_AX,
	ORC_REG_DX,
	ORC_REG_SP,
	ORC_REG_BP,
	ORC_REG_DI,
	ORC_REG_R10,
	ORC_REG_R13,
	ORC_REG_PREV_SP,
	ORC_REG_SP_INDIRECT,
	ORC_REG_BP_INDIRECT,
};

struct orc_rule {
	int16_t sp_offset;
	int16_t bp_offset;
	uint8_t sp_reg; /* enum orc_reg */
	uint8_t bp_reg;
	uint8_t type; /* enum orc_type */
	bool signal;  /* the next frame was interrupted: its address is not a return address */
};

struct orc_table;

/* Tells the layout of a whole kernel's entries from the entries themselves. */
bool orc_layout_detect(struct bytes entries, enum orc_layout *layout, GError **error);

struct orc_table *orc_table_load(struct bytes ips, struct bytes entries, uint64_t ips_address,
				 enum orc_layout layout, GError **error);
void orc_table_free(struct orc_table *table);
DEFINE_OWNED(orc_table);

/* The rule in force at @address, or NULL. Safe on the sample path. */
const struct orc_rule *orc_table_find(const struct orc_table *table, uint64_t address);
