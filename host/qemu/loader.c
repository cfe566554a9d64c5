#include "host/qemu/loader.h"

#include "base/file.h"
#include "x86/bzimage.h"

#define LOADER_GPA MIB
#define TABLE_ENTRIES ((uint64_t)512)
#define PTE_TABLE 0x03
#define PTE_LARGE_PAGE 0x83

/* What the image's real-mode part jumps to, in place of the decompressor. */
struct loader {
	uint8_t code[0x800];
	uint32_t entry_gpa;
	uint32_t load_flags;
	uint32_t takes_five_levels;
	_Alignas(4096) uint64_t level5[TABLE_ENTRIES];
	uint64_t level4[TABLE_ENTRIES];
	uint64_t gigabytes[TABLE_ENTRIES];
	uint64_t pages[4 * TABLE_ENTRIES];
};

/* From the 32-bit boot protocol to the 64-bit one. ESI points to the boot parameters. */
__asm__(".pushsection .rodata\n"
	".globl loader_start, loader_end\n"
	".set .Lbase, 0x100000\n"
	".code32\n"
	"loader_start:\n"
	"	mov .Lbase + 0x804, %eax\n"
	"	or %al, 0x211(%esi)\n" /* hdr.loadflags */
	"	mov $.Lbase + 0x2000, %edi\n"
	"	mov $0x20, %ebp\n" /* CR4.PAE */
	"	cmpl $0, .Lbase + 0x808\n"
	"	je 1f\n"
	"	xor %eax, %eax\n"
	"	cpuid\n"
	"	cmp $7, %eax\n"
	"	jb 1f\n"
	"	mov $7, %eax\n"
	"	xor %ecx, %ecx\n"
	"	cpuid\n"
	"	bt $16, %ecx\n"
	"	jnc 1f\n"
	"	mov $.Lbase + 0x1000, %edi\n"
	"	or $0x1000, %ebp\n" /* CR4.LA57 */
	"1:	mov %ebp, %cr4\n"
	"	mov %edi, %cr3\n"
	"	mov $0xc0000080, %ecx\n"
	"	rdmsr\n"
	"	or $0x100, %eax\n" /* EFER.LME */
	"	wrmsr\n"
	"	lgdt .Lbase + (.Lgdt_pointer - loader_start)\n"
	"	mov $0x80050033, %eax\n" /* CR0_STATE */
	"	mov %eax, %cr0\n"
	"	ljmp $0x10, $.Lbase + (2f - loader_start)\n"
	".code64\n"
	"2:	mov %esi, %esi\n"
	"	mov $.Lbase + 0x1000, %esp\n"
	"	mov .Lbase + 0x800, %eax\n"
	"	jmp *%rax\n"
	".Lgdt: .quad 0, 0, 0x00af9b000000ffff, 0x00cf93000000ffff\n"
	".Lgdt_pointer: .word 31\n"
	"	.long .Lbase + (.Lgdt - loader_start)\n"
	"loader_end:\n"
	".popsection");
extern const uint8_t loader_start[], loader_end[];

static void map_low_memory(struct loader *loader)
{
	loader->level5[0] = (LOADER_GPA + offsetof(struct loader, level4)) | PTE_TABLE;
	loader->level4[0] = (LOADER_GPA + offsetof(struct loader, gigabytes)) | PTE_TABLE;
	for (uint64_t i = 0; i < 4; i++)
		loader->gigabytes[i] =
			(LOADER_GPA + offsetof(struct loader, pages) + i * GUEST_PAGE_SIZE) |
			PTE_TABLE;
	for (uint64_t i = 0; i < G_N_ELEMENTS(loader->pages); i++)
		loader->pages[i] = i * 2 * MIB | PTE_LARGE_PAGE;
}

int loader_make(struct bytes bzimage, const struct boot_placed *placed, GError **error)
{
	g_autoptr(GByteArray) image = g_byte_array_new();
	struct loader loader = { .entry_gpa = (uint32_t)placed->entry_gpa,
				 .load_flags = placed->load_flags,
				 .takes_five_levels = placed->takes_five_levels };
	struct bzimage original;

	if (!bzimage_parse(bzimage, &original, error))
		return -1;
	memcpy(loader.code, loader_start, (uintptr_t)loader_end - (uintptr_t)loader_start);
	map_low_memory(&loader);
	g_byte_array_append(image, bzimage.data, (guint)(original.kernel.data - bzimage.data));
	g_byte_array_append(image, (const uint8_t *)&loader, sizeof(loader));
	return file_in_memory("kernel", bytes_of_array(image), error);
}
