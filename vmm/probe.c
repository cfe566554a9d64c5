#include "vmm/probe.h"

#include <poll.h>

#include "base/clock.h"
#include "base/error.h"
#include "vmm/boot.h"

#define TIMEOUT_MS 1500
#define CODE_GPA 0x10000
#define IDT_GPA 0x11000
#define PORT 0x500
#define EXITS 32

#define JUMPS_TIMEOUT_MS 60000
#define JUMPS_GPA 0x20000
#define JUMP_STRIDE 16
#define JUMP_ROUNDS 64
#define MOST_PASSES 2

#define STRING(text) #text
#define NUMBER(macro) STRING(macro)

/*
 * Some KVM backends take the ioctls but have no hardware behind them, and interpret ring 0 with
 * KVM's instruction emulator. That stops at the first instruction that it does not know, some way
 * into a boot. So this uses what every kernel needs and that emulator lacks: a software interrupt
 * in long mode, and SSE arithmetic.
 */
extern const uint8_t probe_code[], probe_code_end[];
/* clang-format off */
__asm__(".pushsection .rodata\n"
	".globl probe_code, probe_code_end\n" /* LTO may put their user in another object */
	"probe_code:\n"
	"	mov $" NUMBER(IDT_GPA) ", %edi\n"
	"	lea 2f(%rip), %rax\n" /* a gate for vector 3 */
	"	mov %ax, 48(%rdi)\n"
	"	movl $0x8e000010, 50(%rdi)\n"
	"	shr $16, %eax\n"
	"	mov %ax, 54(%rdi)\n"
	"	push %rdi\n"
	"	pushw $63\n"
	"	lidt (%rsp)\n"
	"	int3\n"
	"	mov %cr4, %rax\n"
	"	or $0x200, %eax\n" /* OSFXSR */
	"	mov %rax, %cr4\n"
	"	paddq %xmm1, %xmm0\n"
	"	mov $" NUMBER(PORT) ", %dx\n"
	"1:	out %al, %dx\n"
	"	jmp 1b\n"
	"2:	iretq\n"
	"probe_code_end:\n"
	".popsection\n");
/* clang-format on */

/* The guest reads from a port how often to run through the jumps, does so, and asks again. */
extern const uint8_t jumps_code[], jumps_code_end[];
/* clang-format off */
__asm__(".pushsection .rodata\n"
	".globl jumps_code, jumps_code_end\n"
	"jumps_code:\n"
	"	mov $" NUMBER(PORT) ", %dx\n"
	"	mov $" NUMBER(JUMPS_GPA) ", %edi\n"
	"1:	in %dx, %al\n"
	"2:	sub $1, %al\n"
	"	jc 1b\n"
	"	call *%rdi\n"
	"	jmp 2b\n"
	"jumps_code_end:\n"
	".popsection\n");
/* clang-format on */

struct probe {
	struct vm *vm;
	unsigned exits;
	unsigned last_exit;
	uint64_t last_ns;
	uint64_t fastest_ns[MOST_PASSES + 1]; /* from one exit to the next, by the passes between */
};

static void time_exit(void *device, const struct io *io)
{
	struct probe *probe = device;
	uint64_t *fastest_ns = &probe->fastest_ns[probe->exits % (MOST_PASSES + 1)];
	uint64_t before_ns = probe->last_ns;

	probe->last_ns = clock_now_ns();
	*fastest_ns = MIN(*fastest_ns ?: UINT64_MAX, probe->last_ns - before_ns);
	io_return(io, ++probe->exits % (MOST_PASSES + 1));
	if (probe->exits == probe->last_exit)
		vm_end(probe->vm, VM_POWER_OFF);
}

static struct vm *make_machine(const uint8_t *code, const uint8_t *end, GError **error)
{
	struct vm *vm = vm_new(&(struct vm_shape){ 1, 2 * MIB, .counted = true }, error);
	size_t size = (size_t)(end - code);

	if (vm)
		memcpy(ram_at(&vm->ram, CODE_GPA, size), code, size);
	return vm;
}

static bool run(struct probe *probe, int timeout_ms, GError **error)
{
	struct vm *vm = probe->vm;

	vm_add_range(vm, IO_PORTS, PORT, 1, time_exit, probe);
	if (!boot_long_mode(vm, CODE_GPA, false, error) ||
	    !vm_prepare(vm, &(struct vcpu_hooks){ 0 }, error))
		return false;
	vm_start(vm);
	poll(&(struct pollfd){ .fd = vm->end_fd, .events = POLLIN }, 1, timeout_ms);
	vm_stop(vm);
	return vm->end == VM_POWER_OFF ||
	       fail(error,
		    "/dev/kvm opens, but cannot run kernel code (%s)\n"
		    "KVM needs VT-x or AMD-V behind it: in a VM, turn on nested virtualization.",
		    vm->end == VM_STOPPED ? "a test guest made no progress" :
					    "a test guest crashed");
}

bool probe_kvm(struct probe_result *result, GError **error)
{
	OWNED(vm) vm = make_machine(probe_code, probe_code_end, error);
	struct probe probe = { .vm = vm, .last_exit = EXITS };

	if (!vm || !run(&probe, TIMEOUT_MS, error))
		return false;
	*result = (struct probe_result){ UINT64_MAX, vm->has_pmu };
	for (size_t i = 0; i < G_N_ELEMENTS(probe.fastest_ns); i++)
		result->exit_ns = MIN(result->exit_ns, probe.fastest_ns[i]);
	return true;
}

/* Writes a chain of jumps, each to the next, with INT3 in the gaps. */
static void write_jumps(struct vm *vm)
{
	static const uint8_t jump[] = { 0xeb, JUMP_STRIDE - 2 }, ret = 0xc3, int3 = 0xcc;
	const size_t size = (size_t)PROBE_JUMPS * JUMP_STRIDE;
	uint8_t *code = ram_at(&vm->ram, JUMPS_GPA, size + 1);

	memset(code, int3, size);
	for (size_t offset = 0; offset < size; offset += JUMP_STRIDE)
		memcpy(code + offset, jump, sizeof(jump));
	code[size] = ret;
}

bool probe_predictor(struct probe_jumps *result, GError **error)
{
	OWNED(vm) vm = make_machine(jumps_code, jumps_code_end, error);
	struct probe probe = { .vm = vm, .last_exit = JUMP_ROUNDS * (MOST_PASSES + 1) };
	const uint64_t *ns = probe.fastest_ns;

	if (!vm)
		return false;
	write_jumps(vm);
	if (!run(&probe, JUMPS_TIMEOUT_MS, error))
		return false;
	*result =
		(struct probe_jumps){ ns[0], ns[1] - MIN(ns[0], ns[1]), ns[2] - MIN(ns[1], ns[2]) };
	return true;
}
