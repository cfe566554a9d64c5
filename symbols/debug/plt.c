#include "symbols/debug/plt.h"

#include "x86/insn.h"

#define STUB_SIZE 16
#define MAX_STUBS 65536

/* From the address of a slot in the global offset table to the name of what it will hold. */
static void index_slots(const struct elf_file *file, GHashTable *names)
{
	bool is_32bit = elf_file_is_32bit(file);
	struct cursor relocations = {
		.bytes = elf_file_section(file, is_32bit ? ".rel.plt" : ".rela.plt").bytes
	};
	struct elf_section dynsym = elf_file_section(file, ".dynsym");
	Elf_Data *symbols = elf_getdata(dynsym.handle, NULL);

	for (unsigned i = 0; symbols && i < MAX_STUBS && cursor_left(&relocations); i++) {
		uint64_t slot = cursor_uint(&relocations, is_32bit ? 4 : 8);
		uint64_t info = cursor_uint(&relocations, is_32bit ? 4 : 8);
		uint64_t index = is_32bit ? ELF32_R_SYM(info) : ELF64_R_SYM(info);
		GElf_Sym symbol;

		cursor_bytes(&relocations, is_32bit ? 0 : sizeof(Elf64_Sxword));
		if (index && index <= INT_MAX && gelf_getsym(symbols, (int)index, &symbol))
			g_hash_table_insert(
				names, GSIZE_TO_POINTER(slot),
				elf_strptr(file->elf, dynsym.header.sh_link, symbol.st_name));
	}
}

/* The slot that the stub at @address jumps through, or 0. On i386, EBX holds @got_address. */
static uint64_t slot_of(const struct elf_file *file, struct bytes stub, uint64_t address,
			uint64_t got_address)
{
	struct insn jump = insn_decode(stub.data, stub.size);
	size_t at = insn_is_endbr(&jump) ? jump.size : 0;

	if (at)
		jump = insn_decode(stub.data + at, stub.size - at);
	if (jump.kind != INSN_JUMP_INDIRECT)
		return 0;
	if (jump.operand == INSN_BASED && jump.rm == GPR_BX)
		return got_address + (uint64_t)jump.displacement;
	if (jump.operand != INSN_IP_RELATIVE)
		return 0;
	return elf_file_is_32bit(file) ? (uint32_t)jump.displacement :
					 address + at + jump.size + (uint64_t)jump.displacement;
}

void plt_add_symbols(const struct elf_file *file, struct symtab *symtab)
{
	struct elf_section second = elf_file_section(file, ".plt.sec");
	struct elf_section plt = second.handle ? second : elf_file_section(file, ".plt");
	struct elf_section own_got = elf_file_section(file, ".got.plt");
	struct elf_section got = own_got.handle ? own_got : elf_file_section(file, ".got");
	g_autoptr(GHashTable) names = g_hash_table_new(NULL, NULL);

	index_slots(file, names);
	for (size_t at = 0; at < MIN(plt.bytes.size, (size_t)MAX_STUBS * STUB_SIZE);
	     at += STUB_SIZE) {
		uint64_t slot = slot_of(file, bytes_slice(plt.bytes, at, STUB_SIZE),
					plt.header.sh_addr + at, got.header.sh_addr);
		const char *callee = g_hash_table_lookup(names, GSIZE_TO_POINTER(slot));
		g_autofree char *name =
			callee ? g_strdup_printf("%.*s@plt", SYMTAB_MAX_NAME, callee) : NULL;

		if (name && !symtab_add(symtab, plt.header.sh_offset + at, STUB_SIZE, 't', name))
			break;
	}
}
