#include "tests/unit/fake_go.h"

#include "base/encode.h"
#include "tests/unit/fake_program.h"

#define BASE 0x400000
#define TEXT (BASE + FAKE_GO_TEXT)
#define COUNT 2

static const char names[] = "main.f\0main.(*T).g";
static const unsigned name_offsets[COUNT] = { 0, sizeof("main.f") };

static const char section_names[] =
	"\0.gopclntab\0.data.rel.ro\0.go.module\0.rela.dyn\0.go.buildinfo";

struct head {
	Elf64_Ehdr header;
	Elf64_Phdr segment;
	Elf64_Shdr sections[6];
	char section_names[64];
};

struct builder {
	const struct fake_go *go;
	GByteArray *out, *relocations;
};

static void put_address(struct builder *builder, uint64_t address)
{
	const Elf64_Rela relocation = { BASE + builder->out->len, R_X86_64_RELATIVE,
					(int64_t)address };

	if (builder->go->is_pie)
		encode_bytes(builder->relocations, &relocation, sizeof(relocation));
	encode_uint(builder->out, builder->go->is_pie ? 0 : address, 8);
}

static void put_entry(struct builder *builder, uint64_t function)
{
	if (builder->go->version >= 18)
		encode_uint(builder->out, function * FAKE_GO_FUNCTION_SIZE, 4);
	else
		put_address(builder, TEXT + function * FAKE_GO_FUNCTION_SIZE);
}

/* The index and the records. @offset is that of the index, and @names_offset that of the names. */
static void put_functions(struct builder *builder, size_t offset, size_t names_offset)
{
	size_t width = builder->go->version >= 18 ? 4 : 8;

	for (unsigned i = 0; i < COUNT; i++) {
		put_entry(builder, i);
		encode_uint(builder->out, offset + (2 * COUNT + 1) * width + i * (width + 4),
			    width);
	}
	put_entry(builder, COUNT);
	for (unsigned i = 0; i < COUNT; i++) {
		put_entry(builder, i);
		encode_uint(builder->out, names_offset + name_offsets[i], 4);
	}
}

static void put_table(struct builder *builder)
{
	const size_t size_before_names = 16 + 5 * 8 + 2 * 12, header_size = 72;
	unsigned version = builder->go->version;
	GByteArray *out = builder->out;
	size_t start = out->len;

	encode_uint(out,
		    version >= 20 ? 0xf1 :
		    version >= 18 ? 0xf0 :
		    version >= 16 ? 0xfa :
				    0xfb,
		    1);
	encode_bytes(out, "\xff\xff\xff\0\0\1\x08", 7);
	encode_uint(out, COUNT, 8);
	if (version < 16) {
		put_functions(builder, 16, size_before_names);
		encode_bytes(out, names, sizeof(names));
		return;
	}
	encode_uint(out, 0, 8);
	if (version >= 18)
		put_address(builder, version >= 26 ? 0 : TEXT);
	for (unsigned part = 0; part < 5; part++)
		encode_uint(out, header_size + (part ? sizeof(names) : 0), 8);
	encode_uint(out, 0, start + header_size - out->len);
	encode_bytes(out, names, sizeof(names));
	put_functions(builder, 0, 0);
}

/* It reaches from @start to what has been put so far. */
static Elf64_Shdr section_of(const char *name, size_t start, const GByteArray *out)
{
	const char *found = memmem(section_names, sizeof(section_names), name, strlen(name));

	return (Elf64_Shdr){
		(uint32_t)(found - section_names), SHT_PROGBITS, SHF_ALLOC, BASE + start, start,
		.sh_size = out->len - start
	};
}

static const struct head template = {
	.header = FAKE_ELF_HEADER(ET_DYN, struct head, segment, sections),
	.segment = { PT_LOAD, PF_R | PF_X, 0, BASE, .p_filesz = 0x100, .p_memsz = 0x100 },
	.sections[1] = { 0, SHT_STRTAB, .sh_offset = offsetof(struct head, section_names),
			 .sh_size = sizeof(section_names) },
};

GBytes *fake_go_make(const struct fake_go *go)
{
	g_autoptr(GByteArray) relocations = g_byte_array_new();
	GByteArray *out = g_byte_array_new();
	struct builder builder = { go, out, relocations };
	struct head head = template;
	size_t start = sizeof(head);

	memcpy(head.section_names, section_names, sizeof(section_names));
	g_byte_array_set_size(out, sizeof(head));
	/* Data that only begins like a table. */
	if (go->is_merged)
		encode_bytes(out, "\xfb\xff\xff\xff\0\0\1\x08\1\0\0\0\0\0\0\0", 16);
	put_table(&builder);
	head.sections[2] = section_of(go->is_merged ? ".data.rel.ro" : ".gopclntab", start, out);
	start = out->len;
	for (unsigned word = 0; go->version >= 26 && word <= 22; word++)
		put_address(&builder, word == 22 ? TEXT : BASE);
	head.sections[3] = section_of(".go.module", start, out);
	start = out->len;
	encode_bytes(out, relocations->data, relocations->len);
	head.sections[4] = section_of(".rela.dyn", start, out);
	head.sections[5] = section_of(".go.buildinfo", out->len, out);
	memcpy(out->data, &head, sizeof(head));
	return g_byte_array_free_to_bytes(out);
}
