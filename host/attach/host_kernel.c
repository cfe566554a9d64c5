#include "host/attach/host_kernel.h"

#include <cpuid.h>

#include <bpf/bpf.h>
#include <bpf/libbpf.h>

#include "base/error.h"

#define BTF_FOLDER "/sys/kernel/btf/"
#define CPUID_SVM (1U << 2)

enum {
	TYPES_KERNEL,
	TYPES_KVM,
	TYPES_VENDOR,
	TYPES_COUNT
};

struct host_kernel {
	int program_fd;
	struct types *types[TYPES_COUNT]; /* a module that is built in has none of its own */
};

/* What the program is given, and gives back. */
struct exchange {
	uint64_t word; /* an address, and then what is there */
	uint64_t task;
};

static int load_program(void)
{
	static const struct bpf_insn program[] = {
		{ BPF_ALU64 | BPF_MOV | BPF_X, BPF_REG_6, BPF_REG_1, 0, 0 },
		{ BPF_ALU64 | BPF_MOV | BPF_X, BPF_REG_1, BPF_REG_10, 0, 0 },
		{ BPF_ALU64 | BPF_ADD, BPF_REG_1, 0, 0, -8 },
		{ BPF_ALU64 | BPF_MOV, BPF_REG_2, 0, 0, 8 },
		{ BPF_LDX | BPF_MEM | BPF_DW, BPF_REG_3, BPF_REG_6, 0, 0 },
		{ BPF_JMP | BPF_CALL, 0, 0, 0, BPF_FUNC_probe_read_kernel },
		{ BPF_LDX | BPF_MEM | BPF_DW, BPF_REG_0, BPF_REG_10, -8, 0 },
		{ BPF_STX | BPF_MEM | BPF_DW, BPF_REG_6, BPF_REG_0, 0, 0 },
		{ BPF_JMP | BPF_CALL, 0, 0, 0, BPF_FUNC_get_current_task },
		{ BPF_STX | BPF_MEM | BPF_DW, BPF_REG_6, BPF_REG_0, offsetof(struct exchange, task),
		  0 },
		{ BPF_ALU64 | BPF_MOV, BPF_REG_0, 0, 0, 0 },
		{ BPF_JMP | BPF_EXIT, 0, 0, 0, 0 },
	};
	LIBBPF_OPTS(bpf_prog_load_opts, options, .prog_flags = BPF_F_SLEEPABLE);

	/* The kernel lends these two helpers only to a program that names this licence. */
	return bpf_prog_load(BPF_PROG_TYPE_SYSCALL, "tprof_vm_read", "GPL", program,
			     G_N_ELEMENTS(program), &options);
}

static struct exchange run_program(const struct host_kernel *host, uint64_t address)
{
	struct exchange exchange = { .word = address };
	LIBBPF_OPTS(bpf_test_run_opts, options, .ctx_in = &exchange,
		    .ctx_size_in = sizeof(exchange));

	return bpf_prog_test_run_opts(host->program_fd, &options) ? (struct exchange){ 0 } :
								    exchange;
}

uint64_t host_kernel_word(const struct host_kernel *host, uint64_t address)
{
	return run_program(host, address).word;
}

uint64_t host_kernel_current(const struct host_kernel *host)
{
	return run_program(host, 0).task;
}

bool host_kernel_is_amd(void)
{
	unsigned ignored, features = 0;

	__get_cpuid(0x80000001, &ignored, &ignored, &features, &ignored);
	return features & CPUID_SVM;
}

struct host_kernel *host_kernel_open(GError **error)
{
	OWNED(host_kernel) host = g_new0(struct host_kernel, 1);
	struct types *kernel;

	libbpf_set_print(NULL);
	host->program_fd = load_program();
	if (host->program_fd < 0)
		return fail_null(error,
				 "the host refuses the BPF program that reads KVM's state: %s\n"
				 "Run as root, or with CAP_BPF and CAP_PERFMON, on Linux 5.17 or "
				 "later that is not locked down for confidentiality.",
				 g_strerror(errno));
	kernel = host->types[TYPES_KERNEL] = types_from_btf_file(BTF_FOLDER "vmlinux", NULL);
	if (!kernel)
		return fail_null(error, "the host's kernel has no BTF, by which KVM's state is "
					"found\nUse one with CONFIG_DEBUG_INFO_BTF.");
	host->types[TYPES_KVM] = types_from_btf_file(BTF_FOLDER "kvm", kernel);
	host->types[TYPES_VENDOR] = types_from_btf_file(
		host_kernel_is_amd() ? BTF_FOLDER "kvm_amd" : BTF_FOLDER "kvm_intel", kernel);
	return g_steal_pointer(&host);
}

void host_kernel_drop_types(struct host_kernel *host)
{
	for (unsigned i = TYPES_COUNT; i-- > 0;)
		if (host->types[i])
			host->types[i]->free(host->types[i]);
	memset(host->types, 0, sizeof(host->types));
}

void host_kernel_free(struct host_kernel *host)
{
	host_kernel_drop_types(host);
	fd_close(&host->program_fd);
	g_free(host);
}

static uint64_t find_struct(const struct host_kernel *host, const char *name, struct types **types)
{
	uint64_t type = 0;

	for (unsigned i = 0; !type && i < TYPES_COUNT; i++)
		if ((*types = host->types[i]))
			type = (*types)->find_struct(*types, name);
	return type;
}

uint64_t host_kernel_offset(const struct host_kernel *host, const char *path)
{
	g_auto(GStrv) names = g_strsplit(path, ".", 2);
	struct types *types;
	uint64_t type = find_struct(host, names[0], &types);

	return types_offset(types, type, names[1]);
}

GStrv host_kernel_members(const struct host_kernel *host, const char *name)
{
	struct types *types;
	uint64_t type = find_struct(host, name, &types);

	return types_btf_members(types, type);
}
