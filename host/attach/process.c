#include "host/attach/process.h"

#include <sys/syscall.h>

#include "base/error.h"
#include "host/attach/host_kernel.h"
#include "host/guest/target.h"
#include "host/helpers/guardian/monitor.h"

#define VCPU_LINK "anon_inode:kvm-vcpu"
#define OWNER_ON_PREEMPT_RT "kvm_vcpu.mutex.rtmutex.owner"
#define MAX_SLOTS 32768
#define SLOT_INVALID (1U << 16)	    /* KVM_MEMSLOT_INVALID */
#define SLOTS_CHANGING (1ULL << 63) /* KVM_MEMSLOT_GEN_UPDATE_IN_PROGRESS */
#define UPID_SIZE 16		    /* a number and its namespace */
#define RB_NODE_SIZE 24
#define YAMA_FORBIDS_ALL '3'

/* The members that are read. They are numbered on from those of enum vcpu_fact. */
enum {
	TASK_FILES = VCPU_FACT_COUNT,
	TASK_PID,
	FILES_TABLE,
	TABLE_FILES,
	FILE_DATA,
	PID_LEVEL,
	PID_TASKS,
	PID_NUMBERS,
	NODE_LEFT,
	NODE_RIGHT,
	VM_SLOTS,
	VM_VCPU_COUNT,
	SLOTS_GENERATION,
	SLOTS_TREE,
	SLOTS_NODE_INDEX,
	SLOT_NODES,
	SLOT_FIRST_PAGE,
	SLOT_PAGES,
	SLOT_ADDRESS,
	SLOT_FLAGS,
	CPU_VM,
	CPU_INDEX,
	CPU_PID,
	CPU_PROTECTED,
	FIRST_OPTIONAL,
	VM_PROTECTED = FIRST_OPTIONAL,
	VM_SEV,
	SVM_VMCB,
	VMCB_KERNEL_GS,
	MEMBER_COUNT
};

static const struct {
	const char *path;
	unsigned size;
} members[MEMBER_COUNT] = {
	[TASK_FILES] = { "task_struct.files", 8 },
	[TASK_PID] = { "task_struct.thread_pid", 8 },
	[FILES_TABLE] = { "files_struct.fdt", 8 },
	[TABLE_FILES] = { "fdtable.fd", 8 },
	[FILE_DATA] = { "file.private_data", 8 },
	[PID_LEVEL] = { "pid.level", 4 },
	[PID_TASKS] = { "pid.tasks", 8 },
	[PID_NUMBERS] = { "pid.numbers", 4 },
	[NODE_LEFT] = { "rb_node.rb_left", 8 },
	[NODE_RIGHT] = { "rb_node.rb_right", 8 },
	[VM_SLOTS] = { "kvm.memslots", 8 },
	[VM_VCPU_COUNT] = { "kvm.online_vcpus", 4 },
	[SLOTS_GENERATION] = { "kvm_memslots.generation", 8 },
	[SLOTS_TREE] = { "kvm_memslots.gfn_tree", 8 },
	[SLOTS_NODE_INDEX] = { "kvm_memslots.node_idx", 4 },
	[SLOT_NODES] = { "kvm_memory_slot.gfn_node", 8 },
	[SLOT_FIRST_PAGE] = { "kvm_memory_slot.base_gfn", 8 },
	[SLOT_PAGES] = { "kvm_memory_slot.npages", 8 },
	[SLOT_ADDRESS] = { "kvm_memory_slot.userspace_addr", 8 },
	[SLOT_FLAGS] = { "kvm_memory_slot.flags", 4 },
	[CPU_VM] = { "kvm_vcpu.kvm", 8 },
	[CPU_INDEX] = { "kvm_vcpu.vcpu_idx", 4 },
	[CPU_PID] = { "kvm_vcpu.pid", 8 },
	/* KVM holds this lock through every call on the vCPU. */
	[VCPU_IS_IN_KVM] = { "kvm_vcpu.mutex.owner", 8 },
	[VCPU_IS_PREEMPTED] = { "kvm_vcpu.preempted", 1 },
	[VCPU_MP_STATE] = { "kvm_vcpu.arch.mp_state", 4 },
	[VCPU_EXITS] = { "kvm_vcpu.stat.exits", 8 },
	[VCPU_IS_IN_NESTED_GUEST] = { "kvm_vcpu.stat.guest_mode", 8 },
	[VCPU_NESTED_ENTRIES] = { "kvm_vcpu.stat.nested_run", 8 },
	[CPU_PROTECTED] = { "kvm_vcpu.arch.guest_state_protected", 1 },
	[VM_PROTECTED] = { "kvm.arch.has_protected_state", 1 },
	/* Each vendor's struct begins with the common one. */
	[VM_SEV] = { "kvm_svm.sev_info.active", 1 },
	[VCPU_KERNEL_GS_BASE] = { "vcpu_vmx.msr_guest_kernel_gs_base", 8 },
	[SVM_VMCB] = { "vcpu_svm.vmcb", 8 },
	[VMCB_KERNEL_GS] = { "vmcb.save.kernel_gs_base", 8 },
};

struct kvm_view {
	struct host_kernel *host;
	uint64_t offsets[MEMBER_COUNT];
	GHashTable *exit_offsets; /* by the counter's name */
	uint64_t vm;		  /* the struct kvm */
	uint64_t generation;	  /* of the slots that were last given */
	uint64_t pid_level;	  /* of our PID namespace */
	bool has_many_vms;
};

/* What cannot be read is 0. */
static uint64_t get(const struct kvm_view *kvm, uint64_t address, unsigned member)
{
	if (!address || kvm->offsets[member] == TYPES_NO_OFFSET)
		return 0;
	return host_kernel_word(kvm->host, address + kvm->offsets[member]) &
	       (UINT64_MAX >> (64 - 8 * members[member].size));
}

static bool find_members(struct kvm_view *kvm, GError **error)
{
	g_auto(GStrv) counters = NULL;

	/* The facts come last, so that the error names the most basic member that is missing. */
	for (unsigned step = 0; step < MEMBER_COUNT; step++) {
		unsigned i = (TASK_FILES + step) % MEMBER_COUNT;

		kvm->offsets[i] = host_kernel_offset(kvm->host, members[i].path);
		if (kvm->offsets[i] == TYPES_NO_OFFSET && i == VCPU_IS_IN_KVM)
			kvm->offsets[i] = host_kernel_offset(kvm->host, OWNER_ON_PREEMPT_RT);
		if (kvm->offsets[i] == TYPES_NO_OFFSET && i < FIRST_OPTIONAL &&
		    i != VCPU_KERNEL_GS_BASE)
			return fail(error,
				    "the host's BTF has no %s\nUse Linux 5.17 or later, with "
				    "CONFIG_DEBUG_INFO_BTF_MODULES.",
				    members[i].path);
	}
	counters = host_kernel_members(kvm->host, "kvm_vcpu_stat");
	for (char **name = counters; *name; name++) {
		g_autofree char *path = g_strconcat("kvm_vcpu.stat.", *name, NULL);

		if (target_is_exit_counter(*name))
			g_hash_table_insert(kvm->exit_offsets, g_strdup(*name),
					    GSIZE_TO_POINTER(host_kernel_offset(kvm->host, path)));
	}
	host_kernel_drop_types(kvm->host);
	kvm->pid_level = get(kvm, get(kvm, host_kernel_current(kvm->host), TASK_PID), PID_LEVEL);
	return true;
}

static bool is_vcpu_link(pid_t pid, int fd)
{
	g_autofree char *path = g_strdup_printf("/proc/%d/fd/%d", pid, fd);
	g_autofree char *link = g_file_read_link(path, NULL);

	return link && g_str_has_prefix(link, VCPU_LINK) &&
	       !g_str_has_prefix(link, VCPU_LINK "-stats");
}

/* The numbers of its vCPUs' descriptors. NULL, with errno set, if they may not be listed. */
static GArray *list_vcpu_fds(pid_t pid)
{
	g_autofree char *path = g_strdup_printf("/proc/%d/fd", pid);
	g_autoptr(GDir) folder = g_dir_open(path, 0, NULL);
	GArray *fds = folder ? g_array_new(false, false, sizeof(int)) : NULL;

	for (const char *entry; folder && (entry = g_dir_read_name(folder));) {
		int fd = (int)strtol(entry, NULL, 10);

		if (is_vcpu_link(pid, fd))
			g_array_append_val(fds, fd);
	}
	return fds;
}

static uint64_t data_of_own_fd(const struct kvm_view *kvm, int fd)
{
	uint64_t files = get(kvm, host_kernel_current(kvm->host), TASK_FILES);
	uint64_t table = get(kvm, get(kvm, files, FILES_TABLE), TABLE_FILES);

	return get(kvm, host_kernel_word(kvm->host, table + (uint64_t)fd * sizeof(uint64_t)),
		   FILE_DATA);
}

static void add_vcpu(struct process *process, int their_fd)
{
	OWNED_FD fd = (int)syscall(SYS_pidfd_getfd, process->pidfd, their_fd, 0);
	struct kvm_view *kvm = process->kvm;
	/* The number may have come to mean another file since it was listed. */
	uint64_t address = fd >= 0 && is_vcpu_link(getpid(), fd) ? data_of_own_fd(kvm, fd) : 0;
	uint64_t vm = get(kvm, address, CPU_VM), index = get(kvm, address, CPU_INDEX);

	if (!vm || index >= PROCESS_MAX_VCPUS)
		return;
	kvm->vm = kvm->vm ?: vm;
	kvm->has_many_vms |= vm != kvm->vm;
	if (vm != kvm->vm || process->vcpus[index].address)
		return;
	process->vcpus[index] =
		(struct process_vcpu){ fd_steal(&fd), their_fd, .address = address };
	process->vcpu_count = MAX(process->vcpu_count, (unsigned)index + 1);
}

void process_find_new_vcpus(struct process *process)
{
	bool has_more = get(process->kvm, process->kvm->vm, VM_VCPU_COUNT) > process->vcpu_count;
	g_autoptr(GArray) fds = has_more ? list_vcpu_fds(process->pid) : NULL;

	for (guint i = 0; fds && i < fds->len; i++)
		add_vcpu(process, g_array_index(fds, int, i));
}

static struct process *fail_untraceable(const char *name, GError **error)
{
	g_autofree char *scope = NULL;

	if (g_file_get_contents("/proc/sys/kernel/yama/ptrace_scope", &scope, NULL, NULL) &&
	    *scope == YAMA_FORBIDS_ALL)
		return fail_null(error,
				 "'%s' cannot be traced: kernel.yama.ptrace_scope is 3, which "
				 "forbids it to everyone\nBoot the host with a lower value.",
				 name);
	return fail_null(error,
			 "this user may not trace the process of '%s'\nRun as root, or with "
			 "CAP_SYS_PTRACE, CAP_BPF, CAP_PERFMON and CAP_DAC_READ_SEARCH.",
			 name);
}

static bool check_guest(const struct process *process, const char *name, GError **error)
{
	const struct kvm_view *kvm = process->kvm;
	bool encrypted = get(kvm, kvm->vm, VM_PROTECTED) ||
			 (host_kernel_is_amd() && get(kvm, kvm->vm, VM_SEV));

	for (unsigned i = 0; i < process->vcpu_count; i++)
		encrypted = encrypted || get(kvm, process->vcpus[i].address, CPU_PROTECTED);
	if (!process->vcpu_count)
		return fail(error, "KVM's state of '%s' cannot be read", name);
	if (kvm->has_many_vms)
		return fail(error, "'%s' runs several guests\nGive each a process of its own.",
			    name);
	return !encrypted || fail(error, MONITOR_ENCRYPTED, name);
}

struct process *process_open(pid_t pid, const char *name, GError **error)
{
	OWNED(process) process = g_new0(struct process, 1);
	g_autoptr(GArray) fds = NULL;

	process->pid = pid;
	process->kvm = g_new0(struct kvm_view, 1);
	process->kvm->exit_offsets = g_hash_table_new_full(g_str_hash, g_str_equal, g_free, NULL);
	process->kvm->generation = SLOTS_CHANGING;
	process->pidfd = (int)syscall(SYS_pidfd_open, pid, 0);
	if (process->pidfd < 0)
		return fail_null(error,
				 "there is no process %d\nGive the VMM's process, not a thread.",
				 pid);
	/* The kernel checks the right to trace before it looks for the descriptor. */
	if (syscall(SYS_pidfd_getfd, process->pidfd, -1, 0) >= 0 || errno == EPERM ||
	    !(fds = list_vcpu_fds(pid)))
		return fail_untraceable(name, error);
	if (!fds->len)
		return fail_null(error,
				 "process %d runs no KVM guest\nGive the one that has /dev/kvm "
				 "open. An emulated QEMU is reached by qmp:PATH.",
				 pid);
	if (!(process->kvm->host = host_kernel_open(error)) || !find_members(process->kvm, error))
		return NULL;
	for (guint i = 0; i < fds->len; i++)
		add_vcpu(process, g_array_index(fds, int, i));
	return check_guest(process, name, error) ? g_steal_pointer(&process) : NULL;
}

void process_free(struct process *process)
{
	if (!process)
		return;
	for (unsigned i = 0; i < process->vcpu_count; i++)
		if (process->vcpus[i].address)
			fd_close(&process->vcpus[i].fd);
	g_clear_pointer(&process->kvm->host, host_kernel_free);
	g_hash_table_unref(process->kvm->exit_offsets);
	g_free(process->kvm);
	fd_close(&process->pidfd);
	g_free(process);
}

static bool has_uuid(pid_t pid, const char *uuid)
{
	g_autofree char *path = g_strdup_printf("/proc/%d/cmdline", pid), *words = NULL;
	size_t size;

	if (!g_file_get_contents(path, &words, &size, NULL))
		return false;
	for (const char *word = words, *last = ""; word < words + size;
	     last = word, word += strlen(word) + 1)
		if (strcmp(last, "-uuid") == 0 && strcmp(word, uuid) == 0)
			return true;
	return false;
}

pid_t process_find_by_uuid(const char *uuid)
{
	g_autoptr(GDir) processes = g_dir_open("/proc", 0, NULL);
	pid_t found = 0;

	for (const char *entry; processes && (entry = g_dir_read_name(processes));) {
		pid_t pid = (pid_t)strtol(entry, NULL, 10);

		if (!pid || !has_uuid(pid, uuid))
			continue;
		if (found)
			return 0;
		found = pid;
	}
	return found;
}

uint64_t process_status(pid_t tid, const char *label, unsigned base)
{
	g_autofree char *path = g_strdup_printf("/proc/%d/status", tid), *status = NULL;
	g_autofree char *start = g_strdup_printf("\n%s:", label);
	const char *line =
		g_file_get_contents(path, &status, NULL, NULL) ? strstr(status, start) : NULL;

	return line ? g_ascii_strtoull(line + strlen(start), NULL, base) : 0;
}

static GArray *read_slots(const struct kvm_view *kvm, uint64_t slots)
{
	uint64_t node_offset =
		kvm->offsets[SLOT_NODES] + get(kvm, slots, SLOTS_NODE_INDEX) * RB_NODE_SIZE;
	GArray *ranges = g_array_new(false, false, sizeof(struct memory_range));
	g_autoptr(GArray) nodes = g_array_new(false, false, sizeof(uint64_t));

	g_array_append_vals(nodes, &(uint64_t){ get(kvm, slots, SLOTS_TREE) }, 1);
	for (guint i = 0; i < MIN(nodes->len, 2 * MAX_SLOTS); i++) {
		uint64_t node = g_array_index(nodes, uint64_t, i), slot = node - node_offset;
		const uint64_t children[] = { get(kvm, node, NODE_LEFT),
					      get(kvm, node, NODE_RIGHT) };
		struct memory_range range;

		if (!node)
			continue;
		g_array_append_vals(nodes, children, G_N_ELEMENTS(children));
		range = (struct memory_range){ get(kvm, slot, SLOT_FIRST_PAGE) * GUEST_PAGE_SIZE,
					       get(kvm, slot, SLOT_PAGES) * GUEST_PAGE_SIZE,
					       get(kvm, slot, SLOT_ADDRESS) };
		if (!(get(kvm, slot, SLOT_FLAGS) & SLOT_INVALID))
			g_array_append_val(ranges, range);
	}
	return ranges;
}

GArray *process_new_ranges(struct process *process)
{
	struct kvm_view *kvm = process->kvm;
	uint64_t slots = get(kvm, kvm->vm, VM_SLOTS);
	uint64_t generation = get(kvm, slots, SLOTS_GENERATION);
	g_autoptr(GArray) ranges = NULL;

	if (generation == kvm->generation || (generation & SLOTS_CHANGING))
		return NULL;
	ranges = read_slots(kvm, slots);
	/* KVM changes only the set that is not in use, and then swaps the two. */
	if (get(kvm, kvm->vm, VM_SLOTS) != slots || get(kvm, slots, SLOTS_GENERATION) != generation)
		return NULL;
	kvm->generation = generation;
	return g_steal_pointer(&ranges);
}

pid_t process_vcpu_thread(const struct process *process, unsigned vcpu)
{
	const struct kvm_view *kvm = process->kvm;
	uint64_t pid = get(kvm, process->vcpus[vcpu].address, CPU_PID);

	/* KVM remembers a thread that has ended, whose number another may have by now. */
	if (!get(kvm, pid, PID_TASKS))
		return 0;
	return (pid_t)get(kvm, pid + kvm->pid_level * UPID_SIZE, PID_NUMBERS);
}

uint64_t process_vcpu_fact(const struct process *process, unsigned vcpu, enum vcpu_fact fact)
{
	const struct kvm_view *kvm = process->kvm;
	uint64_t address = process->vcpus[vcpu].address;

	if (fact == VCPU_KERNEL_GS_BASE && host_kernel_is_amd())
		return get(kvm, get(kvm, address, SVM_VMCB), VMCB_KERNEL_GS);
	return get(kvm, address, fact);
}

json_object *process_vcpu_exits(const struct process *process, unsigned vcpu)
{
	json_object *exits = json_object_new_object();
	GHashTableIter counters;
	void *name, *offset;

	g_hash_table_iter_init(&counters, process->kvm->exit_offsets);
	while (g_hash_table_iter_next(&counters, &name, &offset))
		json_set_number(
			exits, name,
			host_kernel_word(process->kvm->host,
					 process->vcpus[vcpu].address + GPOINTER_TO_SIZE(offset)));
	return exits;
}
