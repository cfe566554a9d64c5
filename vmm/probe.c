#include "vmm/probe.h"

#include <poll.h>

#include "vmm/boot.h"
#include "x86/error.h"

#define TIMEOUT_MS 1500
#define CODE_GPA 0x10000
#define IDT_GPA 0x11000
#define PORT 0x500
#define EXITS 32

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

struct probe {
	struct vm *vm;
	unsigned exits;
	int64_t last_us;
	int64_t fastest_us;
};

static void count_exit(void *device, const struct io *io)
{
	struct probe *probe = device;
	int64_t now = g_get_monotonic_time();

	probe->fastest_us = MIN(probe->fastest_us, now - probe->last_us);
	probe->last_us = now;
	if (++probe->exits == EXITS)
		vm_end(probe->vm, VM_POWER_OFF, NULL);
}

bool probe_kvm(struct probe_result *result, GError **error)
{
	OWNED(vm) vm = vm_new(&(struct vm_shape){ 1, 2 * MIB, .counted = true }, error);
	struct probe probe = { .vm = vm, .fastest_us = INT64_MAX };
	size_t size = (size_t)(probe_code_end - probe_code);

	if (!vm)
		return false;
	memcpy(ram_at(&vm->ram, CODE_GPA, size), probe_code, size);
	vm_add_range(vm, IO_PORTS, PORT, 1, count_exit, &probe);
	if (!boot_long_mode(vm, CODE_GPA, false, error) ||
	    !vm_prepare(vm, &(struct vcpu_hooks){ 0 }, error))
		return false;
	vm_start(vm);
	poll(&(struct pollfd){ .fd = vm->end_fd, .events = POLLIN }, 1, TIMEOUT_MS);
	vm_stop(vm);
	if (vm->end != VM_POWER_OFF)
		return fail(error,
			    "/dev/kvm opens, but cannot run kernel code (%s)\n"
			    "KVM needs VT-x or AMD-V behind it: in a VM, turn on nested "
			    "virtualization.",
			    vm->end == VM_STOPPED ? "a test guest made no progress" :
						    "a test guest crashed");
	*result = (struct probe_result){ (uint64_t)probe.fastest_us * 1000, vm->has_pmu };
	return true;
}
