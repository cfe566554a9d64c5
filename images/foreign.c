/* A kernel that is not Linux, for the tests: QEMU enters it by PVH, and it keeps frame pointers. */
#define KEPT __attribute__((noinline))

void foreign_main(void);

/* Maps the first gigabyte where it is and in the top two, and goes on there in long mode. */
__asm__(".section .note.Xen, \"a\", @note\n"
	".long 4, 8, 18; .asciz \"Xen\"; .quad boot\n"
	".section .boot, \"awx\"\n"
	".code32\n"
	".globl boot; boot: lgdt gdt_pointer\n"
	"mov $0x20, %eax; mov %eax, %cr4\n"
	"mov $top, %eax; mov %eax, %cr3\n"
	"mov $0xc0000080, %ecx; mov $0x100, %eax; xor %edx, %edx; wrmsr\n"
	"mov $0x80000001, %eax; mov %eax, %cr0\n"
	"ljmp $8, $long_mode\n"
	".code64\n"
	"long_mode: mov $0xffffffff80080000, %rsp; xor %ebp, %ebp\n"
	"movabs $foreign_main, %rax; jmp *%rax\n"
	"gdt: .quad 0, 0x00af9a000000ffff\n"
	"gdt_pointer: .word 15; .long gdt\n"
	".balign 4096\n"
	"top: .quad upper + 3; .fill 510, 8, 0; .quad upper + 3\n"
	"upper: .quad 0x83; .fill 509, 8, 0; .quad 0x83, 0\n"
	".text\n");

static KEPT void foreign_inner(void)
{
	for (volatile int i = 0; i < 1000000; i++)
		;
}

static KEPT void foreign_outer(void)
{
	foreign_inner();
	__asm__ volatile("");
}

void foreign_main(void)
{
	for (;;)
		foreign_outer();
}
