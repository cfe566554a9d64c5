#include "tests/unit/fake_program.h"

#include <dwarf.h>

#include "base/encode.h"

#define SEGMENT_SIZE (FAKE_PROGRAM_FUNCTION + 2 * FAKE_PROGRAM_FUNCTION_SIZE)
#define FRAMES SEGMENT_SIZE
#define RELATIVE (DW_EH_PE_pcrel | DW_EH_PE_sdata4)

static const uint8_t common_entry[] = {
	20,  0,		 0,
	0,   0,		 0,
	0,   0,		 1,
	'z', 'R',	 0,
	1,   0x78,	 16,
	1,   RELATIVE,	 DW_CFA_def_cfa,
	7,   8,		 DW_CFA_offset + 16,
	1,   DW_CFA_nop, DW_CFA_nop,
};

struct head {
	Elf64_Ehdr header;
	Elf64_Phdr segments[2];
	Elf64_Shdr sections[5];
	Elf64_Sym symbols[2];
	char names[96];
	struct {
		uint8_t start[4];
		int32_t frames, count, function, entry;
	} index;
};

#define AT(field) offsetof(struct head, field)
#define SIZE(field) sizeof(((struct head *)0)->field)

static const struct head template = {
	.header = FAKE_ELF_HEADER(ET_DYN, struct head, segments, sections),
	.segments = {
		{ PT_LOAD, PF_R | PF_X, .p_filesz = SEGMENT_SIZE, .p_memsz = SEGMENT_SIZE },
		{ PT_GNU_EH_FRAME, PF_R, AT(index), AT(index), .p_filesz = SIZE(index) },
	},
	.sections = {
		{ 0 },
		{ 0, SHT_STRTAB, .sh_offset = AT(names), .sh_size = SIZE(names) },
		{ 3, SHT_PROGBITS, SHF_ALLOC, FRAMES, FRAMES, .sh_size = 0 },
		{ 13, SHT_DYNSYM, .sh_offset = AT(symbols), .sh_size = SIZE(symbols), .sh_link = 1,
		  .sh_entsize = sizeof(Elf64_Sym) },
		{ 21, SHT_PROGBITS, .sh_offset = FAKE_PROGRAM_FUNCTION, .sh_size = 32 },
	},
	.symbols = {
		{ 0 },
		{ 1, ELF64_ST_INFO(STB_GLOBAL, STT_FUNC), 0, 4, FAKE_PROGRAM_FUNCTION,
		  FAKE_PROGRAM_FUNCTION_SIZE },
	},
	/* The last three wait for a mutation to name a section by them. */
	.names = "\0f\0.eh_frame\0.dynsym\0.plt\0.rela.plt\0.gnu_debuglink\0.gnu_debugdata",
	.index = {
		{ 1, RELATIVE, DW_EH_PE_udata4, DW_EH_PE_datarel | DW_EH_PE_sdata4 },
		FRAMES - AT(index.frames),
		1,
		FAKE_PROGRAM_FUNCTION - AT(index),
		FRAMES + sizeof(common_entry) - AT(index),
	},
};

GBytes *fake_program_make(struct bytes instructions)
{
	static const uint8_t start[SEGMENT_SIZE];
	const size_t fixed_size = 13;
	GByteArray *out = g_byte_array_new();
	struct head head = template;

	encode_bytes(out, start, sizeof(start));
	encode_bytes(out, common_entry, sizeof(common_entry));
	encode_uint(out, fixed_size + instructions.size, 4);
	encode_uint(out, out->len - FRAMES, 4);
	encode_uint(out, FAKE_PROGRAM_FUNCTION - out->len, 4);
	encode_uint(out, FAKE_PROGRAM_FUNCTION_SIZE, 4);
	encode_uint(out, 0, 1);
	encode_bytes(out, instructions.data, instructions.size);
	encode_uint(out, 0, 4);
	head.sections[2].sh_size = out->len - FRAMES;
	memcpy(out->data, &head, sizeof(head));
	return g_byte_array_free_to_bytes(out);
}
