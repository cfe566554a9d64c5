#include "symbols/linux/layout.h"

#include "symbols/debug/types.h"

/* A member of a struct, under each name that it has had since Linux 4.14, newest first. */
static const struct {
	const char *type;
	const char *paths[2];
} fields[FIELD_COUNT] = {
	[FIELD_TASK_PID] = { "task_struct", { "pid" } },
	[FIELD_TASK_TGID] = { "task_struct", { "tgid" } },
	[FIELD_TASK_COMM] = { "task_struct", { "comm" } },
	[FIELD_TASK_MM] = { "task_struct", { "mm" } },
	[FIELD_TASK_CPU] = { "task_struct", { "thread_info.cpu", "cpu" } },

	[FIELD_TASK_STATE] = { "task_struct", { "__state", "state" } },
	[FIELD_TASK_EXIT_STATE] = { "task_struct", { "exit_state" } },
	[FIELD_TASK_SP] = { "task_struct", { "thread.sp" } },
	[FIELD_TASK_LIST] = { "task_struct", { "tasks" } },
	[FIELD_TASK_THREAD_LIST] = { "task_struct", { "thread_node" } },
	[FIELD_TASK_SIGNAL] = { "task_struct", { "signal" } },
	[FIELD_SIGNAL_THREADS] = { "signal_struct", { "thread_head" } },
	[FIELD_MM_PAGE_TABLE] = { "mm_struct", { "pgd" } },

	[FIELD_TASK_GRAPH_STACK] = { "task_struct", { "ret_stack" } },
	[FIELD_TASK_GRAPH_TOP] = { "task_struct", { "curr_ret_stack" } },
	[FIELD_GRAPH_RETURN] = { "ftrace_ret_stack", { "ret" } },
	[FIELD_GRAPH_SLOT] = { "ftrace_ret_stack", { "retp" } },
	[FIELD_GRAPH_OPS_INDEX] = { "fgraph_ops", { "idx" } },

	[FIELD_TASK_RETHOOKS] = { "task_struct", { "rethooks" } },
	[FIELD_RETHOOK_LINK] = { "rethook_node", { "llist" } },
	[FIELD_RETHOOK_RETURN] = { "rethook_node", { "ret_addr" } },
	[FIELD_RETHOOK_SLOT] = { "rethook_node", { "frame" } },

	[FIELD_TASK_KRETPROBES] = { "task_struct", { "kretprobe_instances" } },
	[FIELD_KRETPROBE_LINK] = { "kretprobe_instance", { "llist", "hlist" } },
	[FIELD_KRETPROBE_RETURN] = { "kretprobe_instance", { "ret_addr" } },
	[FIELD_KRETPROBE_SLOT] = { "kretprobe_instance", { "fp" } },

	[FIELD_TASK_UPROBES] = { "task_struct", { "utask" } },
	[FIELD_UPROBES_RETURNS] = { "uprobe_task", { "return_instances" } },
	[FIELD_URETPROBE_NEXT] = { "return_instance", { "next" } },
	[FIELD_URETPROBE_RETURN] = { "return_instance", { "orig_ret_vaddr" } },
	[FIELD_URETPROBE_SLOT] = { "return_instance", { "stack" } },
	[FIELD_MM_UPROBE_AREA] = { "mm_struct", { "uprobes_state.xol_area" } },
	[FIELD_UPROBE_AREA_START] = { "xol_area", { "vaddr" } },

	[FIELD_HOT_CURRENT] = { "pcpu_hot", { "current_task" } },
	[FIELD_HOT_PREEMPT_COUNT] = { "pcpu_hot", { "preempt_count" } },

	/* The indexes are MOD_TEXT, MOD_INIT_TEXT and MOD_RODATA. */
	[FIELD_MODULE_LIST] = { "module", { "list" } },
	[FIELD_MODULE_NAME] = { "module", { "name" } },
	[FIELD_MODULE_TEXT] = { "module", { "mem.0.base", "core_layout.base" } },
	[FIELD_MODULE_TEXT_SIZE] = { "module", { "mem.0.size", "core_layout.text_size" } },
	[FIELD_MODULE_INIT_TEXT] = { "module", { "mem.4.base", "init_layout.base" } },
	[FIELD_MODULE_INIT_TEXT_SIZE] = { "module", { "mem.4.size", "init_layout.text_size" } },
	[FIELD_MODULE_RODATA] = { "module", { "mem.2.base", "core_layout.base" } },
	[FIELD_MODULE_RODATA_SIZE] = { "module", { "mem.2.size", "core_layout.ro_size" } },
	[FIELD_MODULE_KALLSYMS] = { "module", { "kallsyms" } },
	[FIELD_MODULE_ORC_COUNT] = { "module", { "arch.num_orcs" } },
	[FIELD_MODULE_ORC_IPS] = { "module", { "arch.orc_unwind_ip" } },
	[FIELD_MODULE_ORC_ENTRIES] = { "module", { "arch.orc_unwind" } },
	[FIELD_KALLSYMS_SYMBOLS] = { "mod_kallsyms", { "symtab" } },
	[FIELD_KALLSYMS_COUNT] = { "mod_kallsyms", { "num_symtab" } },
	[FIELD_KALLSYMS_STRINGS] = { "mod_kallsyms", { "strtab" } },

	[FIELD_BPF_LIST] = { "bpf_ksym", { "lnode" } },
	[FIELD_BPF_START] = { "bpf_ksym", { "start" } },
	[FIELD_BPF_END] = { "bpf_ksym", { "end" } },
	[FIELD_BPF_NAME] = { "bpf_ksym", { "name" } },

	[FIELD_FTRACE_LIST] = { "ftrace_ops", { "list" } },
	[FIELD_FTRACE_FLAGS] = { "ftrace_ops", { "flags" } },
	[FIELD_FTRACE_TRAMPOLINE] = { "ftrace_ops", { "trampoline" } },
	[FIELD_FTRACE_TRAMPOLINE_SIZE] = { "ftrace_ops", { "trampoline_size" } },

	[FIELD_MM_MAPLE_ROOT] = { "mm_struct", { "mm_mt.ma_root" } },
	[FIELD_MM_RB_ROOT] = { "mm_struct", { "mm_rb.rb_node" } },
	[FIELD_MM_VDSO] = { "mm_struct", { "context.vdso" } },
	[FIELD_VMA_RB_NODE] = { "vm_area_struct", { "vm_rb" } },
	[FIELD_VMA_START] = { "vm_area_struct", { "vm_start" } },
	[FIELD_VMA_END] = { "vm_area_struct", { "vm_end" } },
	[FIELD_VMA_FLAGS] = { "vm_area_struct", { "vm_flags" } },
	[FIELD_VMA_PAGE_OFFSET] = { "vm_area_struct", { "vm_pgoff" } },
	[FIELD_VMA_FILE] = { "vm_area_struct", { "vm_file" } },
	[FIELD_FILE_MOUNT] = { "file", { "f_path.mnt" } },
	[FIELD_FILE_DENTRY] = { "file", { "f_path.dentry" } },
	[FIELD_FILE_INODE] = { "file", { "f_inode" } },
	[FIELD_INODE_NUMBER] = { "inode", { "i_ino" } },
	[FIELD_INODE_SIZE] = { "inode", { "i_size" } },
	[FIELD_DENTRY_PARENT] = { "dentry", { "d_parent" } },
	[FIELD_DENTRY_NAME] = { "dentry", { "d_name.name" } },
	[FIELD_MOUNT_VFSMOUNT] = { "mount", { "mnt" } },
	[FIELD_MOUNT_ROOT] = { "mount", { "mnt.mnt_root" } },
	[FIELD_MOUNT_PARENT] = { "mount", { "mnt_parent" } },
	[FIELD_MOUNT_POINT] = { "mount", { "mnt_mountpoint" } },

	[FIELD_TASK_STACK] = { "task_struct", { "stack" } },
	[FIELD_RUNQUEUE_TASK] = { "rq", { "curr" } },

	[FIELD_MM_VDSO_IMAGE] = { "mm_struct", { "context.vdso_image" } },
	[FIELD_VDSO_DATA] = { "vdso_image", { "data" } },
	[FIELD_VDSO_SIZE] = { "vdso_image", { "size" } },

	[FIELD_FILE_CACHE] = { "file", { "f_mapping" } },
	[FIELD_CACHE_ROOT] = { "address_space", { "i_pages.xa_head" } },
	[FIELD_XARRAY_SLOTS] = { "xa_node", { "slots" } },
	[FIELD_TASK_FS] = { "task_struct", { "fs" } },
	[FIELD_FS_ROOT_MOUNT] = { "fs_struct", { "root.mnt" } },
	[FIELD_FS_ROOT_DENTRY] = { "fs_struct", { "root.dentry" } },
	[FIELD_MOUNT_CHILDREN] = { "mount", { "mnt_mounts" } },
	[FIELD_MOUNT_SIBLING] = { "mount", { "mnt_child" } },
	[FIELD_DENTRY_CHILDREN] = { "dentry", { "d_children", "d_subdirs" } },
	[FIELD_DENTRY_SIBLING] = { "dentry", { "d_sib", "d_child" } },
	[FIELD_DENTRY_INODE] = { "dentry", { "d_inode" } },
	[FIELD_INODE_CACHE] = { "inode", { "i_mapping" } },
	[FIELD_INODE_PRIVATE] = { "inode", { "i_private" } },

	[FIELD_VMA_OPERATIONS] = { "vm_area_struct", { "vm_ops" } },
	[FIELD_TASK_FLAGS] = { "task_struct", { "flags" } },
	[FIELD_TASK_LEADER] = { "task_struct", { "group_leader" } },
	[FIELD_TASK_PARENT] = { "task_struct", { "real_parent" } },
	[FIELD_TASK_PID_STRUCT] = { "task_struct", { "thread_pid" } },
	[FIELD_PID_LEVEL] = { "pid", { "level" } },
	[FIELD_PID_NUMBER] = { "pid", { "numbers.0.nr" } },

	[FIELD_TASK_FAULTS_DISABLED] = { "task_struct", { "pagefault_disabled" } },

	[FIELD_BTF_MODULE_LIST] = { "btf_module", { "list" } },
	[FIELD_BTF_MODULE_MODULE] = { "btf_module", { "module" } },
	[FIELD_BTF_MODULE_BTF] = { "btf_module", { "btf" } },
	[FIELD_BTF_DATA] = { "btf", { "data" } },
	[FIELD_BTF_SIZE] = { "btf", { "data_size" } },
};

static const char *const variable_names[VARIABLE_COUNT] = {
	[VARIABLE_THIS_CPU_OFF] = "this_cpu_off",
	[VARIABLE_CURRENT] = "current_task",
	[VARIABLE_RUNQUEUES] = "runqueues",
	[VARIABLE_PREEMPT_COUNT] = "__preempt_count",
	[VARIABLE_INIT_TASK] = "init_task",
	[VARIABLE_PAGE_TABLE] = "init_top_pgt",
	[VARIABLE_MODULES] = "modules",
	[VARIABLE_BTF_MODULES] = "btf_modules",
	[VARIABLE_BPF_SYMBOLS] = "bpf_kallsyms",
	[VARIABLE_FTRACE_TRAMPOLINES] = "ftrace_ops_trampoline_list",
	[VARIABLE_FTRACE_CALLER] = "ftrace_caller",
	[VARIABLE_FTRACE_REGS_CALLER] = "ftrace_regs_caller",
	[VARIABLE_KRETPROBE_TABLE] = "kretprobe_inst_table",
	[VARIABLE_PAGES_BASE] = "vmemmap_base",
	[VARIABLE_COUNTED_ENABLE] = "_local_interrupt_enable",
};

_Static_assert(LAYOUT_UNKNOWN == TYPES_NO_OFFSET,
	       "the result of types_offset() is stored as it is");

static void load_fields(struct layout *layout, struct types *types)
{
	uint64_t type = 0;

	for (size_t i = 0; i < FIELD_COUNT; i++) {
		if (i == 0 || strcmp(fields[i].type, fields[i - 1].type) != 0)
			type = types->find_struct(types, fields[i].type);
		layout->fields[i] = types_offset(types, type, fields[i].paths[0]);
		if (layout->fields[i] == LAYOUT_UNKNOWN && fields[i].paths[1])
			layout->fields[i] = types_offset(types, type, fields[i].paths[1]);
	}
}

static uint64_t find_variable(const struct kernel *kernel, struct types *types, const char *name,
			      bool percpu)
{
	const struct symbol *symbol = symtab_find(kernel->symtab, name);
	uint64_t address;

	if (symbol)
		return symbol->address;
	if (percpu && types && types->find_percpu && types->find_percpu(types, name, &address))
		return address + symtab_address(kernel->symtab, "__per_cpu_start");
	return LAYOUT_UNKNOWN;
}

static void load_variables(struct layout *layout, const struct kernel *kernel, struct types *types)
{
	uint64_t hot = find_variable(kernel, types, "pcpu_hot", true);

	for (size_t i = 0; i < VARIABLE_COUNT; i++)
		layout->variables[i] = find_variable(kernel, types, variable_names[i],
						     i <= VARIABLE_PREEMPT_COUNT);
	if (hot == LAYOUT_UNKNOWN)
		return;
	/* From 6.2 to 6.14 they share a struct, which always starts with these two. */
	if (!layout_has(layout, FIELD_HOT_CURRENT, FIELD_HOT_PREEMPT_COUNT)) {
		layout->fields[FIELD_HOT_CURRENT] = 0;
		layout->fields[FIELD_HOT_PREEMPT_COUNT] = 8;
	}
	layout->variables[VARIABLE_CURRENT] = hot + layout->fields[FIELD_HOT_CURRENT];
	layout->variables[VARIABLE_PREEMPT_COUNT] = hot + layout->fields[FIELD_HOT_PREEMPT_COUNT];
}

void layout_load(struct layout *layout, const struct kernel *kernel)
{
	struct types *types = types_from_btf(bytes_of(kernel->btf));

	memset(layout, 0xff, sizeof(*layout));
	layout->source = types ? "BTF" : NULL;
	if (!types && kernel->debug_path && (types = types_from_dwarf(kernel->debug_path)))
		layout->source = "DWARF";
	if (types)
		load_fields(layout, types);
	load_variables(layout, kernel, types);
	if (types)
		types->free(types);
}

bool layout_has(const struct layout *layout, enum field first, enum field last)
{
	for (unsigned field = first; field <= last; field++)
		if (layout->fields[field] == LAYOUT_UNKNOWN)
			return false;
	return true;
}

bool layout_hides_modules(const struct layout *layout, const struct kernel *kernel)
{
	return symtab_find(kernel->symtab, "do_init_module") &&
	       (!layout_has(layout, FIELD_MODULE_LIST, FIELD_MODULE_RODATA_SIZE) ||
		layout->variables[VARIABLE_MODULES] == LAYOUT_UNKNOWN);
}
