/* What describes a kernel: its image, the tables in it, and a map. */
#include <zstd.h>

#include "base/decompress.h"
#include "symbols/image/image.h"
#include "symbols/image/kallsyms.h"
#include "symbols/image/map.h"
#include "symbols/image/wrapper.h"
#include "tests/fuzz/fuzz.h"
#include "tests/unit/fake_kallsyms.h"
#include "x86/bzimage.h"

static void look_up(struct symtab *symtab)
{
	for (guint i = 0; i < MIN(symtab->symbols->len, 64); i++)
		symtab_function_at(symtab, symtab_symbol(symtab, i)->address + 1);
}

static void run_kallsyms(struct bytes input)
{
	OWNED(symtab) symtab = kallsyms_find(input, KALLSYMS_DATA, KALLSYMS_STEXT);

	if (!symtab)
		return;
	symtab_add_text(symtab, KALLSYMS_STEXT, KALLSYMS_DATA);
	symtab_finish(symtab);
	look_up(symtab);
}

static void seed_kallsyms(GByteArray *out)
{
	g_autoptr(GByteArray) rodata = fake_kallsyms_make(KALLSYMS_6_4);

	encode_bytes(out, rodata->data, rodata->len);
}

static void run_vmlinux(struct bytes input)
{
	OWNED(kernel) kernel = kernel_new();

	/* A bzImage would go through the user's cache. */
	if (bzimage_has_magic(input))
		return;
	kernel->file = g_bytes_new(input.data, input.size);
	if (image_extract(kernel, NULL, NULL) &&
	    kernel_finish(kernel, &(struct kernel_sources){ 0 }, NULL))
		look_up(kernel->symtab);
}

struct tiny_vmlinux {
	Elf64_Ehdr header;
	Elf64_Phdr segment;
	Elf64_Shdr sections[6];
	Elf64_Sym symbols[3];
	char names[64];
	char rodata[32];
};

#define OFFSET(field) offsetof(struct tiny_vmlinux, field)

/* @name is an offset in the names. */
#define SECTION(name, type, flags, field)                                      \
	.sh_name = (name), .sh_type = (type), .sh_flags = (flags),             \
	.sh_addr = KALLSYMS_STEXT + OFFSET(field), .sh_offset = OFFSET(field), \
	.sh_size = sizeof(((struct tiny_vmlinux *)0)->field)

static const struct tiny_vmlinux tiny_vmlinux = {
	.header = {
		.e_ident = { ELFMAG0, ELFMAG1, ELFMAG2, ELFMAG3, ELFCLASS64, ELFDATA2LSB, EV_CURRENT },
		.e_type = ET_EXEC,
		.e_machine = EM_X86_64,
		.e_version = EV_CURRENT,
		.e_phoff = OFFSET(segment),
		.e_shoff = OFFSET(sections),
		.e_ehsize = sizeof(Elf64_Ehdr),
		.e_phentsize = sizeof(Elf64_Phdr),
		.e_phnum = 1,
		.e_shentsize = sizeof(Elf64_Shdr),
		.e_shnum = 6,
		.e_shstrndx = 1,
	},
	.segment = {
		.p_type = PT_LOAD,
		.p_flags = PF_R | PF_X,
		.p_vaddr = KALLSYMS_STEXT,
		.p_paddr = 16 * MIB,
		.p_filesz = sizeof(struct tiny_vmlinux),
		.p_memsz = sizeof(struct tiny_vmlinux),
	},
	.sections = {
		{ 0 },
		{ SECTION(0, SHT_STRTAB, 0, names) },
		{ SECTION(1, SHT_PROGBITS, SHF_ALLOC | SHF_EXECINSTR, header) },
		{ SECTION(7, SHT_PROGBITS, SHF_ALLOC, rodata) },
		{ SECTION(15, SHT_PROGBITS, SHF_ALLOC | SHF_WRITE, segment) },
		{ SECTION(0, SHT_SYMTAB, 0, symbols), .sh_link = 1, .sh_entsize = sizeof(Elf64_Sym) },
	},
	.symbols = {
		{ 0 },
		{ 21, ELF64_ST_INFO(STB_GLOBAL, STT_NOTYPE), 0, 2, KALLSYMS_STEXT, 0 },
		{ 28, ELF64_ST_INFO(STB_GLOBAL, STT_FUNC), 0, 2, KALLSYMS_STEXT + 16, 16 },
	},
	/* The last three wait for a mutation to name a section by them. */
	.names = "\0.text\0.rodata\0.data\0_stext\0f\0.orc_unwind\0.orc_unwind_ip\0.BTF",
	.rodata = KERNEL_BANNER_PREFIX "6.1.0 (a@b) #1\n",
};

static void seed_vmlinux(GByteArray *out)
{
	encode_bytes(out, &tiny_vmlinux, sizeof(tiny_vmlinux));
}

static void run_bzimage(struct bytes input)
{
	g_autoptr(GBytes) file = g_bytes_new(input.data, input.size);

	elf_file_free(image_open_elf(file, NULL));
}

static void seed_bzimage(GByteArray *out)
{
	g_autoptr(GByteArray) elf = g_byte_array_new();
	struct boot_params start = { .hdr = { .setup_sects = sizeof(start) / 512 - 1,
					      .version = 0x020f,
					      .xloadflags = XLF_KERNEL_64 } };
	uint8_t payload[1024];
	size_t size;

	seed_vmlinux(elf);
	size = ZSTD_compress(payload, sizeof(payload), elf->data, elf->len, 1);
	memcpy(&start.hdr.header, "HdrS", sizeof(start.hdr.header));
	start.hdr.payload_length = (uint32_t)size + 4;
	start.hdr.syssize = (start.hdr.payload_length + 15) / 16;
	encode_bytes(out, &start, sizeof(start));
	encode_bytes(out, payload, size);
	encode_uint(out, elf->len, 4);
}

/* The addresses, and then as many entries. */
static void run_orc(struct bytes input)
{
	size_t count = input.size / (ORC_IP_SIZE + ORC_ENTRY_SIZE);
	struct bytes ips = bytes_slice(input, 0, count * ORC_IP_SIZE);
	struct bytes entries = bytes_slice(input, ips.size, count * ORC_ENTRY_SIZE);
	enum orc_layout layout = (enum orc_layout)(input.size % (ORC_LAYOUT_7_1 + 1));
	OWNED(orc_table) table = NULL;

	orc_layout_detect(entries, &layout, NULL);
	table = orc_table_load(ips, entries, KALLSYMS_STEXT, layout, NULL);
	for (size_t at = 0; table && at < ips.size; at += ORC_IP_SIZE)
		orc_table_find(table, KALLSYMS_STEXT + at + (int32_t)bytes_uint(ips, at, 4));
}

static void seed_orc(GByteArray *out)
{
	for (uint64_t i = 0; i < 16; i++)
		encode_uint(out, 16 * i, ORC_IP_SIZE);
	for (unsigned i = 0; i < 16; i++)
		encode_uint(out, 0x020500000008, ORC_ENTRY_SIZE);
}

static void run_map(struct bytes input)
{
	g_autofree char *text = g_strndup((const char *)input.data, input.size);
	OWNED(symtab) map = map_parse(text, "map", NULL);
	uint64_t slide;

	if (!map || !map_remove_slide(map, KALLSYMS_STEXT, &slide, NULL))
		return;
	symtab_add_text(map, KALLSYMS_STEXT, KALLSYMS_DATA);
	symtab_finish(map);
	look_up(map);
}

static void seed_map(GByteArray *out)
{
	seed_text(out, "ffffffff81200000 T _stext\r\nffffffff81200010 00000020 t __pfx_f\n"
		       "ffffffff81200020 W f\nffffffffc0000000 t g\t[module]\n         U h\n");
}

static void run_unified(struct bytes input)
{
	struct bytes section = wrapper_linux_section(input);

	g_bytes_unref(g_bytes_new(section.data, section.size));
	g_bytes_unref(decompress_head(input, 512));
}

/* The DOS header, the PE header, and one section that holds the first of them. */
static void seed_unified(GByteArray *out)
{
	static const uint8_t file[128] = {
		'M', 'Z', [0x3c] = 64, [64] = 'P', 'E', [70] = 1,  [88] = '.',
		'l', 'i', 'n',	       'u',	   'x', [96] = 64, [104] = 64,
	};

	encode_bytes(out, file, sizeof(file));
}

const struct fuzz_target fuzz_kernel_targets[] = {
	{ "unified", run_unified, seed_unified },
	{ "bzimage", run_bzimage, seed_bzimage },
	{ "vmlinux", run_vmlinux, seed_vmlinux },
	{ "kallsyms", run_kallsyms, seed_kallsyms },
	{ "orc", run_orc, seed_orc },
	{ "map", run_map, seed_map },
	{ 0 },
};
