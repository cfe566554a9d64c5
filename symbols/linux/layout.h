/* Where one build of Linux keeps the few variables and fields that are read from outside. */
#pragma once

#include "symbols/debug/types.h"
#include "symbols/image/kernel.h"

/* A struct, and its member under each name that it has had since Linux 4.14, newest first. */
#define LAYOUT_FIELDS(ROW)                                                                        \
	ROW(FIELD_TASK_PID, "task_struct", "pid")                                                 \
	ROW(FIELD_TASK_TGID, "task_struct", "tgid")                                               \
	ROW(FIELD_TASK_COMM, "task_struct", "comm")                                               \
	ROW(FIELD_TASK_MM, "task_struct", "mm")                                                   \
	ROW(FIELD_TASK_CPU, "task_struct", "thread_info.cpu", "cpu")                              \
                                                                                                  \
	ROW(FIELD_TASK_STATE, "task_struct", "__state", "state")                                  \
	ROW(FIELD_TASK_EXIT_STATE, "task_struct", "exit_state")                                   \
	ROW(FIELD_TASK_SP, "task_struct", "thread.sp")                                            \
	ROW(FIELD_TASK_LIST, "task_struct", "tasks")                                              \
	ROW(FIELD_TASK_THREAD_LIST, "task_struct", "thread_node")                                 \
	ROW(FIELD_TASK_SIGNAL, "task_struct", "signal")                                           \
	ROW(FIELD_SIGNAL_THREADS, "signal_struct", "thread_head")                                 \
	ROW(FIELD_MM_PAGE_TABLE, "mm_struct", "pgd")                                              \
                                                                                                  \
	/* hooks.c relies on the order in each record: link, return address, stack slot. */       \
	ROW(FIELD_TASK_GRAPH_STACK, "task_struct", "ret_stack")                                   \
	ROW(FIELD_TASK_GRAPH_TOP, "task_struct", "curr_ret_stack")                                \
	ROW(FIELD_GRAPH_RETURN, "ftrace_ret_stack", "ret")                                        \
	ROW(FIELD_GRAPH_SLOT, "ftrace_ret_stack", "retp")                                         \
	ROW(FIELD_GRAPH_OPS_INDEX, "fgraph_ops", "idx") /* only shows the graph stack's layout */ \
                                                                                                  \
	ROW(FIELD_TASK_RETHOOKS, "task_struct", "rethooks")                                       \
	ROW(FIELD_RETHOOK_LINK, "rethook_node", "llist")                                          \
	ROW(FIELD_RETHOOK_RETURN, "rethook_node", "ret_addr")                                     \
	ROW(FIELD_RETHOOK_SLOT, "rethook_node", "frame")                                          \
                                                                                                  \
	ROW(FIELD_TASK_KRETPROBES, "task_struct", "kretprobe_instances")                          \
	ROW(FIELD_KRETPROBE_LINK, "kretprobe_instance", "llist", "hlist")                         \
	ROW(FIELD_KRETPROBE_RETURN, "kretprobe_instance", "ret_addr")                             \
	ROW(FIELD_KRETPROBE_SLOT, "kretprobe_instance", "fp")                                     \
                                                                                                  \
	ROW(FIELD_TASK_UPROBES, "task_struct", "utask")                                           \
	ROW(FIELD_UPROBES_RETURNS, "uprobe_task", "return_instances")                             \
	ROW(FIELD_URETPROBE_NEXT, "return_instance", "next")                                      \
	ROW(FIELD_URETPROBE_RETURN, "return_instance", "orig_ret_vaddr")                          \
	ROW(FIELD_URETPROBE_SLOT, "return_instance", "stack")                                     \
	ROW(FIELD_MM_UPROBE_AREA, "mm_struct", "uprobes_state.xol_area")                          \
	ROW(FIELD_UPROBE_AREA_START, "xol_area", "vaddr")                                         \
                                                                                                  \
	ROW(FIELD_HOT_CURRENT, "pcpu_hot", "current_task")                                        \
	ROW(FIELD_HOT_PREEMPT_COUNT, "pcpu_hot", "preempt_count")                                 \
                                                                                                  \
	/* The indexes are MOD_TEXT, MOD_INIT_TEXT and MOD_RODATA. */                             \
	ROW(FIELD_MODULE_LIST, "module", "list")                                                  \
	ROW(FIELD_MODULE_NAME, "module", "name")                                                  \
	ROW(FIELD_MODULE_TEXT, "module", "mem.0.base", "core_layout.base")                        \
	ROW(FIELD_MODULE_TEXT_SIZE, "module", "mem.0.size", "core_layout.text_size")              \
	ROW(FIELD_MODULE_INIT_TEXT, "module", "mem.4.base", "init_layout.base")                   \
	ROW(FIELD_MODULE_INIT_TEXT_SIZE, "module", "mem.4.size", "init_layout.text_size")         \
	ROW(FIELD_MODULE_RODATA, "module", "mem.2.base", "core_layout.base")                      \
	ROW(FIELD_MODULE_RODATA_SIZE, "module", "mem.2.size", "core_layout.ro_size")              \
	ROW(FIELD_MODULE_KALLSYMS, "module", "kallsyms")                                          \
	ROW(FIELD_MODULE_ORC_COUNT, "module", "arch.num_orcs")                                    \
	ROW(FIELD_MODULE_ORC_IPS, "module", "arch.orc_unwind_ip")                                 \
	ROW(FIELD_MODULE_ORC_ENTRIES, "module", "arch.orc_unwind")                                \
	ROW(FIELD_KALLSYMS_SYMBOLS, "mod_kallsyms", "symtab")                                     \
	ROW(FIELD_KALLSYMS_COUNT, "mod_kallsyms", "num_symtab")                                   \
	ROW(FIELD_KALLSYMS_STRINGS, "mod_kallsyms", "strtab")                                     \
                                                                                                  \
	ROW(FIELD_BPF_LIST, "bpf_ksym", "lnode")                                                  \
	ROW(FIELD_BPF_START, "bpf_ksym", "start")                                                 \
	ROW(FIELD_BPF_END, "bpf_ksym", "end")                                                     \
	ROW(FIELD_BPF_NAME, "bpf_ksym", "name")                                                   \
                                                                                                  \
	ROW(FIELD_FTRACE_LIST, "ftrace_ops", "list")                                              \
	ROW(FIELD_FTRACE_FLAGS, "ftrace_ops", "flags")                                            \
	ROW(FIELD_FTRACE_TRAMPOLINE, "ftrace_ops", "trampoline")                                  \
	ROW(FIELD_FTRACE_TRAMPOLINE_SIZE, "ftrace_ops", "trampoline_size")                        \
                                                                                                  \
	ROW(FIELD_MM_MAPLE_ROOT, "mm_struct", "mm_mt.ma_root")                                    \
	ROW(FIELD_MM_RB_ROOT, "mm_struct", "mm_rb.rb_node")                                       \
	ROW(FIELD_MM_VDSO, "mm_struct", "context.vdso")                                           \
	ROW(FIELD_VMA_RB_NODE, "vm_area_struct", "vm_rb")                                         \
	ROW(FIELD_VMA_START, "vm_area_struct", "vm_start")                                        \
	ROW(FIELD_VMA_END, "vm_area_struct", "vm_end")                                            \
	ROW(FIELD_VMA_FLAGS, "vm_area_struct", "vm_flags")                                        \
	ROW(FIELD_VMA_PAGE_OFFSET, "vm_area_struct", "vm_pgoff")                                  \
	ROW(FIELD_VMA_FILE, "vm_area_struct", "vm_file")                                          \
	ROW(FIELD_FILE_MOUNT, "file", "f_path.mnt")                                               \
	ROW(FIELD_FILE_DENTRY, "file", "f_path.dentry")                                           \
	ROW(FIELD_FILE_INODE, "file", "f_inode")                                                  \
	ROW(FIELD_INODE_NUMBER, "inode", "i_ino")                                                 \
	ROW(FIELD_INODE_SIZE, "inode", "i_size")                                                  \
	ROW(FIELD_DENTRY_PARENT, "dentry", "d_parent")                                            \
	ROW(FIELD_DENTRY_NAME, "dentry", "d_name.name")                                           \
	ROW(FIELD_MOUNT_VFSMOUNT, "mount", "mnt")                                                 \
	ROW(FIELD_MOUNT_ROOT, "mount", "mnt.mnt_root")                                            \
	ROW(FIELD_MOUNT_PARENT, "mount", "mnt_parent")                                            \
	ROW(FIELD_MOUNT_POINT, "mount", "mnt_mountpoint")                                         \
                                                                                                  \
	ROW(FIELD_TASK_STACK, "task_struct", "stack")                                             \
	ROW(FIELD_RUNQUEUE_TASK, "rq", "curr")                                                    \
                                                                                                  \
	ROW(FIELD_MM_VDSO_IMAGE, "mm_struct", "context.vdso_image")                               \
	ROW(FIELD_VDSO_DATA, "vdso_image", "data")                                                \
	ROW(FIELD_VDSO_SIZE, "vdso_image", "size")                                                \
                                                                                                  \
	ROW(FIELD_FILE_CACHE, "file", "f_mapping")                                                \
	ROW(FIELD_CACHE_ROOT, "address_space", "i_pages.xa_head")                                 \
	ROW(FIELD_XARRAY_SLOTS, "xa_node", "slots")                                               \
	ROW(FIELD_TASK_FS, "task_struct", "fs")                                                   \
	ROW(FIELD_FS_ROOT_MOUNT, "fs_struct", "root.mnt")                                         \
	ROW(FIELD_FS_ROOT_DENTRY, "fs_struct", "root.dentry")                                     \
	ROW(FIELD_MOUNT_CHILDREN, "mount", "mnt_mounts")                                          \
	ROW(FIELD_MOUNT_SIBLING, "mount", "mnt_child")                                            \
	ROW(FIELD_DENTRY_CHILDREN, "dentry", "d_children", "d_subdirs")                           \
	ROW(FIELD_DENTRY_SIBLING, "dentry", "d_sib", "d_child")                                   \
	ROW(FIELD_DENTRY_INODE, "dentry", "d_inode")                                              \
	ROW(FIELD_INODE_CACHE, "inode", "i_mapping")                                              \
	ROW(FIELD_INODE_PRIVATE, "inode", "i_private")                                            \
                                                                                                  \
	ROW(FIELD_VMA_OPERATIONS, "vm_area_struct", "vm_ops")                                     \
	ROW(FIELD_TASK_FLAGS, "task_struct", "flags")                                             \
	ROW(FIELD_TASK_LEADER, "task_struct", "group_leader")                                     \
	ROW(FIELD_TASK_PARENT, "task_struct", "real_parent")                                      \
	ROW(FIELD_TASK_PID_STRUCT, "task_struct", "thread_pid")                                   \
	ROW(FIELD_PID_LEVEL, "pid", "level")                                                      \
	ROW(FIELD_PID_NUMBER, "pid", "numbers.0.nr")                                              \
                                                                                                  \
	ROW(FIELD_TASK_FAULTS_DISABLED, "task_struct", "pagefault_disabled")                      \
                                                                                                  \
	ROW(FIELD_PAGE_HEAD, "page", "compound_head", "compound_info")                            \
	ROW(FIELD_PAGE_CACHE, "page", "slab_cache")                                               \
	ROW(FIELD_PAGE_OBJECTS, "page", "s_mem")                                                  \
	ROW(FIELD_SLAB_CACHE, "slab", "slab_cache")                                               \
	ROW(FIELD_SLAB_OBJECTS, "slab", "s_mem")                                                  \
	ROW(FIELD_SLABS_NAME, "kmem_cache", "name")                                               \
	ROW(FIELD_SLABS_USERS, "kmem_cache", "refcount")                                          \
	ROW(FIELD_SLABS_OBJECT_SIZE, "kmem_cache", "object_size")                                 \
	ROW(FIELD_SLABS_STRIDE, "kmem_cache", "size")                                             \
	ROW(FIELD_SLABS_RED_ZONE, "kmem_cache", "red_left_pad")                                   \
                                                                                                  \
	ROW(FIELD_BTF_MODULE_LIST, "btf_module", "list")                                          \
	ROW(FIELD_BTF_MODULE_MODULE, "btf_module", "module")                                      \
	ROW(FIELD_BTF_MODULE_BTF, "btf_module", "btf")                                            \
	ROW(FIELD_BTF_DATA, "btf", "data")                                                        \
	ROW(FIELD_BTF_SIZE, "btf", "data_size")

#define LAYOUT_VARIABLES(ROW)                                          \
	/* Per-CPU. */                                                 \
	ROW(VARIABLE_THIS_CPU_OFF, "this_cpu_off")                     \
	ROW(VARIABLE_CURRENT, "current_task")                          \
	ROW(VARIABLE_RUNQUEUES, "runqueues")                           \
	ROW(VARIABLE_PREEMPT_COUNT, "__preempt_count")                 \
	/* Lists and code. */                                          \
	ROW(VARIABLE_INIT_TASK, "init_task")                           \
	ROW(VARIABLE_PAGE_TABLE, "init_top_pgt")                       \
	ROW(VARIABLE_MODULES, "modules")                               \
	ROW(VARIABLE_BTF_MODULES, "btf_modules")                       \
	ROW(VARIABLE_BPF_SYMBOLS, "bpf_kallsyms")                      \
	ROW(VARIABLE_FTRACE_TRAMPOLINES, "ftrace_ops_trampoline_list") \
	ROW(VARIABLE_FTRACE_CALLER, "ftrace_caller")                   \
	ROW(VARIABLE_FTRACE_REGS_CALLER, "ftrace_regs_caller")         \
	ROW(VARIABLE_KRETPROBE_TABLE, "kretprobe_inst_table")          \
	ROW(VARIABLE_PAGES_BASE, "vmemmap_base")                       \
	ROW(VARIABLE_PERCPU_START, "__per_cpu_start")                  \
	ROW(VARIABLE_PERCPU_END, "__per_cpu_end")                      \
	ROW(VARIABLE_PERCPU_BASES, "__per_cpu_offset")                 \
	ROW(VARIABLE_PERCPU_SIZE, "pcpu_unit_size")                    \
	ROW(VARIABLE_CPU_COUNT, "nr_cpu_ids")                          \
	/* This one only shows how preempt_count is laid out. */       \
	ROW(VARIABLE_COUNTED_ENABLE, "_local_interrupt_enable")

#define LAYOUT_ENUMERATOR(name, ...) name,

enum field {
	LAYOUT_FIELDS(LAYOUT_ENUMERATOR) FIELD_COUNT
};

enum variable {
	LAYOUT_VARIABLES(LAYOUT_ENUMERATOR) VARIABLE_COUNT
};

#define LAYOUT_UNKNOWN TYPES_NO_OFFSET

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
