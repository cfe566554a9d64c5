/* What describes a kernel: its image, the tables in it, and a map. */
#include <zstd.h>

#include "symbols/image.h"
#include "symbols/kallsyms.h"
#include "symbols/map.h"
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
	if (image_extract(kernel, NULL) &&
	    kernel_finish(kernel, &(struct kernel_sources){ 0 }, NULL))
		look_up(kernel->symtab);
}

static void seed_vmlinux(GByteArray *out)
{
	static const struct image {
		Elf64_Ehdr header;
		Elf64_Phdr segment;
		Elf64_Shdr sections[6];
		Elf64_Sym symbols[4];
		char names[64];
		char rodata[32];
	} image = {
#define PLACE(field) \
	.sh_offset = offsetof(struct image, field), .sh_size = sizeof(((struct image *)0)->field)
		{ { ELFMAG0, ELFMAG1, ELFMAG2, ELFMAG3, ELFCLASS64, ELFDATA2LSB, EV_CURRENT },
		  ET_EXEC,
		  EM_X86_64,
		  EV_CURRENT,
		  KALLSYMS_STEXT,
		  offsetof(struct image, segment),
		  offsetof(struct image, sections),
		  0,
		  sizeof(Elf64_Ehdr),
		  sizeof(Elf64_Phdr),
		  1,
		  sizeof(Elf64_Shdr),
		  6,
		  1 },
		{ PT_LOAD, PF_R | PF_X, 0, KALLSYMS_STEXT, 16 * MIB, sizeof(struct image),
		  sizeof(struct image), 8 },
		{ { 0 },
		  { .sh_type = SHT_STRTAB, PLACE(names) },
		  { 1, SHT_PROGBITS, SHF_ALLOC | SHF_EXECINSTR, KALLSYMS_STEXT, PLACE(header) },
		  { 7, SHT_PROGBITS, SHF_ALLOC, KALLSYMS_STEXT + offsetof(struct image, rodata),
		    PLACE(rodata) },
		  { 15, SHT_PROGBITS, SHF_ALLOC | SHF_WRITE,
		    KALLSYMS_STEXT + offsetof(struct image, segment), PLACE(segment) },
		  { .sh_type = SHT_SYMTAB,
		    PLACE(symbols),
		    .sh_link = 1,
		    .sh_entsize = sizeof(Elf64_Sym) } },
		{ { 0 },
		  { 21, ELF64_ST_INFO(STB_GLOBAL, STT_NOTYPE), 0, 2, KALLSYMS_STEXT, 0 },
		  { 28, ELF64_ST_INFO(STB_GLOBAL, STT_FUNC), 0, 2, KALLSYMS_STEXT + 16, 16 } },
		"\0.text\0.rodata\0.data\0_stext\0f\0.orc_unwind\0.orc_unwind_ip\0.BTF",
		KERNEL_BANNER_PREFIX "6.1.0 (a@b) #1\n",
	};

	encode_bytes(out, &image, sizeof(image));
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

const struct fuzz_target fuzz_kernel_targets[] = {
	{ "bzimage", run_bzimage, seed_bzimage },
	{ "vmlinux", run_vmlinux, seed_vmlinux },
	{ "kallsyms", run_kallsyms, seed_kallsyms },
	{ "orc", run_orc, seed_orc },
	{ "map", run_map, seed_map },
	{ 0 },
};
