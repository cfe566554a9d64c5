#include "vmm/boot.h"

#include <sys/ioctl.h>

#include "base/elf_file.h"
#include "base/error.h"
#include "vmm/cpuid.h"
#include "vmm/pc.h"
#include "vmm/vcpu.h"
#include "x86/bzimage.h"

/* What we put in low memory. Linux reuses the space once it has read it. */
#define GDT_GPA 0x1000
#define PARAMS_GPA 0x7000
#define STACK_TOP_GPA 0x9000
#define PAGE_TABLES_GPA 0x9000 /* seven pages: level 5, level 4, and so on */
#define COMMAND_LINE_GPA 0x20000
#define BASE_MEMORY_END 0x9fc00

#define COMMAND_LINE_SIZE 2048
#define ENTRY_64_OFFSET 0x200
#define UNKNOWN_LOADER 0xff
#define E820_USABLE 1
#define E820_RESERVED_RANGE 2

/* __BOOT_CS and __BOOT_DS. */
#define CODE_SELECTOR 0x10
#define DATA_SELECTOR 0x18

#define PTE_TABLE 0x03 /* present and writable */
#define PTE_LARGE_PAGE 0x83
#define TABLE_ENTRIES ((uint64_t)512)

static bool place(struct vm *vm, uint64_t gpa, struct bytes contents, GError **error)
{
	void *host = ram_at(&vm->ram, gpa, contents.size);

	if (!host)
		return fail(error,
			    "the kernel does not fit in the guest's memory\nGive more --memory.");
	if (contents.size)
		memcpy(host, contents.data, contents.size);
	return true;
}

static void build_page_tables(struct vm *vm)
{
	uint64_t *top = ram_at(&vm->ram, PAGE_TABLES_GPA, 7 * GUEST_PAGE_SIZE);
	uint64_t *gigabytes = top + 2 * TABLE_ENTRIES, *pages = gigabytes + TABLE_ENTRIES;

	for (uint64_t i = 0; i < 2; i++)
		top[i * TABLE_ENTRIES] = (PAGE_TABLES_GPA + (1 + i) * GUEST_PAGE_SIZE) | PTE_TABLE;
	for (uint64_t i = 0; i < 4; i++)
		gigabytes[i] = (PAGE_TABLES_GPA + (3 + i) * GUEST_PAGE_SIZE) | PTE_TABLE;
	for (uint64_t i = 0; i < 4 * TABLE_ENTRIES; i++)
		pages[i] = i * 2 * MIB | PTE_LARGE_PAGE;
}

bool boot_long_mode(struct vm *vm, uint64_t entry_gpa, bool five_levels, GError **error)
{
	static const uint64_t gdt[] = { 0, 0, 0x00af9b000000ffff, 0x00cf93000000ffff };
	const struct kvm_segment flat = { .limit = UINT32_MAX, .present = 1, .s = 1, .g = 1 };
	struct kvm_regs regs = {
		.rip = entry_gpa, .rsi = PARAMS_GPA, .rsp = STACK_TOP_GPA, .rflags = 2
	};
	const struct vcpu *vcpu = vm->vcpus->pdata[0];
	struct kvm_sregs sregs;

	build_page_tables(vm);
	memcpy(ram_at(&vm->ram, GDT_GPA, sizeof(gdt)), gdt, sizeof(gdt));
	if (ioctl(vcpu->fd, KVM_GET_SREGS, &sregs) < 0)
		return fail(error, "KVM cannot read the boot CPU: %s", g_strerror(errno));
	sregs.gdt = (struct kvm_dtable){ .base = GDT_GPA, .limit = sizeof(gdt) - 1 };
	sregs.cs = sregs.ds = flat;
	sregs.cs.selector = CODE_SELECTOR;
	sregs.cs.type = 0xb;
	sregs.cs.l = 1;
	sregs.ds.selector = DATA_SELECTOR;
	sregs.ds.type = 0x3;
	sregs.ds.db = 1;
	sregs.es = sregs.fs = sregs.gs = sregs.ss = sregs.ds;
	sregs.cr0 = X86_CR0_PE | X86_CR0_PG;
	sregs.cr3 = PAGE_TABLES_GPA + (five_levels ? 0 : GUEST_PAGE_SIZE);
	sregs.cr4 = X86_CR4_PAE | (five_levels ? X86_CR4_LA57 : 0);
	sregs.efer = X86_EFER_LME | X86_EFER_LMA;
	if (ioctl(vcpu->fd, KVM_SET_SREGS, &sregs) < 0 || ioctl(vcpu->fd, KVM_SET_REGS, &regs) < 0)
		return fail(error, "KVM cannot set up the boot CPU: %s", g_strerror(errno));
	return true;
}

static bool load_bzimage(struct vm *vm, struct bytes file, struct boot_params *params,
			 struct boot_placed *loaded, GError **error)
{
	struct bzimage image;
	uint64_t gpa;

	if (!bzimage_parse(file, &image, error))
		return false;
	params->hdr = image.header;
	params->hdr.loadflags |= loaded->load_flags;
	if (loaded->entry_gpa)
		return true;
	gpa = image.header.relocatable_kernel ? MAX(image.header.pref_address, MIB) : MIB;
	loaded->entry_gpa = gpa + ENTRY_64_OFFSET;
	loaded->end_gpa = MAX(gpa, image.header.pref_address) + image.header.init_size;
	return place(vm, gpa, image.kernel, error);
}

static bool load_vmlinux(struct vm *vm, GBytes *file, struct boot_params *params,
			 struct boot_placed *loaded, GError **error)
{
	OWNED(elf_file) elf = elf_file_open(file, error);

	if (!elf)
		return false;
	/* The header that a bzImage would bring, as far as the kernel proper reads it. */
	params->hdr.boot_flag = 0xaa55;
	memcpy(&params->hdr.header, "HdrS", 4);
	params->hdr.version = 0x020c;
	params->hdr.loadflags = LOADED_HIGH;
	loaded->entry_gpa = elf->header.e_entry;
	for (guint i = 0; i < elf->segments->len; i++) {
		const GElf_Phdr *segment = elf_file_segment(elf, i);

		if (segment->p_type != PT_LOAD)
			continue;
		if (!place(vm, segment->p_paddr,
			   bytes_slice(elf->bytes, segment->p_offset, segment->p_filesz), error))
			return false;
		loaded->end_gpa = MAX(loaded->end_gpa, segment->p_paddr + segment->p_memsz);
	}
	return true;
}

static void add_memory(struct boot_params *params, uint64_t start, uint64_t end, uint32_t type)
{
	if (start < end)
		params->e820_table[params->e820_entries++] =
			(struct boot_e820_entry){ start, end - start, type };
}

static void describe_memory(const struct ram *ram, struct boot_params *params)
{
	uint64_t low = ram_low_size(ram);

	add_memory(params, 0, BASE_MEMORY_END, E820_USABLE);
	add_memory(params, BASE_MEMORY_END, MIB, E820_RESERVED_RANGE);
	add_memory(params, MIB, low, E820_USABLE);
	add_memory(params, RAM_HIGH_GPA, RAM_HIGH_GPA + ram->size - low, E820_USABLE);
}

/* Without kvmclock, Linux would time the TSC against the PIT, which each exit disturbs. */
static bool place_command_line(struct vm *vm, const char *given, GError **error)
{
	const struct vcpu *first = vm->vcpus->pdata[0];
	int khz = vm->hides_hypervisor ? ioctl(first->fd, KVM_GET_TSC_KHZ, 0) : 0;
	g_autofree char *line =
		khz > 0 ? g_strdup_printf("tsc_early_khz=%d %s", khz, given) : g_strdup(given);

	if (strlen(line) >= COMMAND_LINE_SIZE)
		return fail(error,
			    "the kernel's command line would be longer than %d bytes\n"
			    "Shorten --append.",
			    COMMAND_LINE_SIZE - 1);
	return place(vm, COMMAND_LINE_GPA,
		     (struct bytes){ (const uint8_t *)line, strlen(line) + 1 }, error);
}

bool boot_linux(struct vm *vm, GBytes *kernel, const struct boot_placed *placed,
		struct bytes initrd, const char *command_line, GError **error)
{
	struct boot_params *params = ram_at(&vm->ram, PARAMS_GPA, sizeof(*params));
	uint64_t low = ram_low_size(&vm->ram);
	uint64_t initrd_gpa = align_down(low - initrd.size, GUEST_PAGE_SIZE);
	struct boot_placed loaded = placed ? *placed : (struct boot_placed){ 0 };

	if (bzimage_has_magic(bytes_of(kernel)) ?
		    !load_bzimage(vm, bytes_of(kernel), params, &loaded, error) :
		    !load_vmlinux(vm, kernel, params, &loaded, error))
		return false;
	if (initrd.size > low || initrd_gpa < loaded.end_gpa)
		return fail(error,
			    "the kernel and its initramfs do not fit in the first %zu MiB of the "
			    "guest\n"
			    "Give more --memory, or use --share for large files.",
			    (size_t)(low / MIB));
	if (!place(vm, initrd_gpa, initrd, error) || !place_command_line(vm, command_line, error))
		return false;
	params->hdr.type_of_loader = UNKNOWN_LOADER;
	params->hdr.cmd_line_ptr = COMMAND_LINE_GPA;
	params->hdr.ramdisk_image = initrd.size ? (uint32_t)initrd_gpa : 0;
	params->hdr.ramdisk_size = (uint32_t)initrd.size;
	describe_memory(&vm->ram, params);
	acpi_write_tables(vm);
	return boot_long_mode(vm, loaded.entry_gpa,
			      loaded.takes_five_levels && cpuid_has_five_levels(vm->cpuid), error);
}
