/* Where one build of Linux keeps the few variables and fields that are read from outside. */
#pragma once

#include "symbols/kernel.h"

enum field {
	FIELD_TASK_PID,
	FIELD_TASK_TGID,
	FIELD_TASK_COMM,
	FIELD_TASK_MM,

	FIELD_HOT_CURRENT,
	FIELD_HOT_PREEMPT_COUNT,

	FIELD_MODULE_LIST,
	FIELD_MODULE_NAME,
	FIELD_MODULE_TEXT,
	FIELD_MODULE_TEXT_SIZE,
	FIELD_MODULE_INIT_TEXT,
	FIELD_MODULE_INIT_TEXT_SIZE,
	FIELD_MODULE_RODATA,
	FIELD_MODULE_RODATA_SIZE,
	FIELD_MODULE_KALLSYMS,
	FIELD_MODULE_ORC_COUNT,
	FIELD_MODULE_ORC_IPS,
	FIELD_MODULE_ORC_ENTRIES,
	FIELD_KALLSYMS_SYMBOLS,
	FIELD_KALLSYMS_COUNT,
	FIELD_KALLSYMS_STRINGS,

	FIELD_BPF_LIST,
	FIELD_BPF_START,
	FIELD_BPF_END,
	FIELD_BPF_NAME,

	FIELD_FTRACE_LIST,
	FIELD_FTRACE_FLAGS,
	FIELD_FTRACE_TRAMPOLINE,
	FIELD_FTRACE_TRAMPOLINE_SIZE,

	FIELD_MM_MAPLE_ROOT,
	FIELD_MM_RB_ROOT,
	FIELD_MM_VDSO,
	FIELD_VMA_RB_NODE,
	FIELD_VMA_START,
	FIELD_VMA_END,
	FIELD_VMA_FLAGS,
	FIELD_VMA_PAGE_OFFSET,
	FIELD_VMA_FILE,
	FIELD_FILE_MOUNT,
	FIELD_FILE_DENTRY,
	FIELD_FILE_INODE,
	FIELD_INODE_NUMBER,
	FIELD_INODE_SIZE,
	FIELD_DENTRY_PARENT,
	FIELD_DENTRY_NAME,
	FIELD_MOUNT_VFSMOUNT,
	FIELD_MOUNT_ROOT,
	FIELD_MOUNT_PARENT,
	FIELD_MOUNT_POINT,

	FIELD_COUNT,
};

enum variable {
	/* Per-CPU. */
	VARIABLE_THIS_CPU_OFF,
	VARIABLE_CURRENT,
	VARIABLE_PREEMPT_COUNT,
	/* Lists and code. */
	VARIABLE_MODULES,
	VARIABLE_BPF_SYMBOLS,
	VARIABLE_FTRACE_TRAMPOLINES,
	VARIABLE_FTRACE_CALLER,
	VARIABLE_FTRACE_REGS_CALLER,
	VARIABLE_COUNTED_ENABLE, /* only shows how preempt_count is laid out */

	VARIABLE_COUNT,
};

#define LAYOUT_UNKNOWN UINT64_MAX

struct layout {
	const char *source; /* "BTF", "DWARF", "agent", or NULL if no field is known */
	uint64_t fields[FIELD_COUNT];
	uint64_t variables[VARIABLE_COUNT]; /* link-time addresses */
};

/* Takes the fields from BTF, else from DWARF. What is not found is LAYOUT_UNKNOWN. */
void layout_load(struct layout *layout, const struct kernel *kernel);

/* Whether every field from @first to @last is known. */
bool layout_has(const struct layout *layout, enum field first, enum field last);

/* Whether @kernel can load modules, but @layout lacks what it takes to find them. */
bool layout_hides_modules(const struct layout *layout, const struct kernel *kernel);
