/* What names data: pointers that are followed through code, and members by their offsets. */
#include <bpf/btf.h>

#include "symbols/debug/members.h"
#include "tests/unit/unit.h"
#include "x86/pointer_flow.h"

#define CODE(text) ((struct bytes){ (const uint8_t *)(text), sizeof(text) - 1 })
#define START_GVA 0xffffffff81000000

/* A FILE has a pointer to an INODE at 0x20. A function returns a FILE. The argument is a FILE. */
enum {
	FILE_TYPE = 1,
	INODE_TYPE
};

static uint32_t in_object(void *context, uint32_t type, int64_t offset)
{
	return type == FILE_TYPE && offset == 0x20 ? INODE_TYPE : 0;
}

static uint32_t in_variable(void *context, uint64_t gva, bool is_percpu)
{
	return is_percpu && gva == 0x1000 ? INODE_TYPE : 0;
}

static uint32_t from_call(void *context, uint64_t gva)
{
	return FILE_TYPE;
}

static uint64_t size_of(void *context, uint32_t type)
{
	return 0x100;
}

static GArray *follow(struct bytes code)
{
	g_autoptr(GArray) hints = g_array_new(false, false, sizeof(struct pointer_hint));

	g_array_append_vals(hints, &(struct pointer_hint){ 0, 1, GPR_DI, FILE_TYPE }, 1);
	return pointer_flow(code, START_GVA,
			    &(struct pointer_sources){ in_object, in_variable, from_call, size_of,
						       .hints = hints });
}

/* What @gpr holds before the last instruction. */
static struct pointer at_end(struct bytes code, enum gpr gpr)
{
	g_autoptr(GArray) points = follow(code);

	return pointer_flow_at(points, code.size - 1)->registers[gpr];
}

#define MOV_RDI_RBX "\x48\x89\xfb"
#define LOAD_INODE_TO_RAX "\x48\x8b\x47\x20"
#define LEA_88_RAX_RDI "\x48\x8d\xb8\x88\x00\x00\x00"
#define CALL "\xe8\x00\x10\x00\x00"
#define RET "\xc3"

TEST(a_pointer_keeps_its_type_through_moves_loads_and_offsets)
{
	struct pointer lock = at_end(CODE(LOAD_INODE_TO_RAX LEA_88_RAX_RDI RET), GPR_DI);
	struct pointer moved = at_end(CODE(MOV_RDI_RBX "\x48\x83\xc3\x10" RET), GPR_BX);

	assert_int_equal(lock.type, INODE_TYPE);
	assert_int_equal(lock.offset, 0x88);
	assert_int_equal(lock.origin, 0);
	assert_int_equal(moved.type, FILE_TYPE);
	assert_int_equal(moved.origin, GPR_DI + 1);
	assert_int_equal(moved.distance, 0x10);
	assert_int_equal(at_end(CODE("\x65\x48\x8b\x04\x25\x00\x10\x00\x00" RET), GPR_AX).type,
			 INODE_TYPE);
}

TEST(a_call_keeps_only_the_registers_that_it_saves)
{
	const struct bytes code = CODE(MOV_RDI_RBX CALL RET);

	assert_int_equal(at_end(code, GPR_DI).type, 0);
	assert_int_equal(at_end(code, GPR_BX).type, FILE_TYPE);
	assert_int_equal(at_end(code, GPR_AX).type, FILE_TYPE);
	assert_int_equal(at_end(CODE(CALL RET), GPR_DI).type, 0);
}

TEST(any_other_write_loses_the_type)
{
	const struct bytes writes[] = {
		CODE("\x89\xff" RET),	      /* mov edi, edi */
		CODE("\x48\x83\xe7\xfc" RET), /* and */
		CODE("\x48\x01\xf7" RET),     /* add rsi */
		CODE("\x48\x87\x3e" RET),     /* xchg with memory */
		CODE("\x48\x0f\xc1\x3e" RET), /* xadd */
		CODE("\xf3\xaa" RET),	      /* rep stosb */
		CODE("\xaa" RET),
		CODE("\x5f" RET),	      /* pop */
		CODE("\x48\x8d\x3c\xf7" RET), /* lea with an index */
		CODE("\x48\x0f\x44\xfe" RET), /* cmove */
	};

	for (size_t i = 0; i < G_N_ELEMENTS(writes); i++)
		assert_int_equal(at_end(writes[i], GPR_DI).type, 0);
	assert_int_equal(at_end(CODE(LOAD_INODE_TO_RAX "\x48\x0f\xb1\x0e" RET), GPR_AX).type, 0);
}

TEST(paths_must_agree_unless_one_has_null)
{
	/* je over the load; and a loop that steps the pointer. */
	assert_int_equal(at_end(CODE("\x48\x89\xf8\x74\x04" LOAD_INODE_TO_RAX RET), GPR_AX).type,
			 0);
	assert_int_equal(at_end(CODE("\x31\xc0\x74\x04" LOAD_INODE_TO_RAX RET), GPR_AX).type,
			 INODE_TYPE);
	assert_int_equal(at_end(CODE("\x90\x48\x83\xc7\x08\x75\xfa" RET), GPR_DI).type, 0);
}

TEST(any_bytes_can_be_followed)
{
	SEEDED(random);

	for (int round = 0; round < 300; round++) {
		uint8_t code[200];
		g_autoptr(GArray) points = NULL;

		for (size_t i = 0; i < sizeof(code); i++)
			code[i] = (uint8_t)(below(random, 3) ? below(random, 256) : 0x48);
		points = follow((struct bytes){ code, sizeof(code) });
		assert_null(pointer_flow_at(points, sizeof(code)));
	}
}

/* See the test below for the struct. */
static GBytes *make_btf(void)
{
	struct btf *btf = btf__new_empty();
	int word = btf__add_int(btf, "long", 8, BTF_INT_SIGNED), pointer = btf__add_ptr(btf, word);
	int atomic = btf__add_struct(btf, NULL, 8), path, either, paths;
	const void *raw;
	GBytes *bytes;
	uint32_t size;

	btf__add_field(btf, "counter", word, 0, 0);
	path = btf__add_struct(btf, "path", 16);
	btf__add_field(btf, "mnt", pointer, 0, 0);
	btf__add_field(btf, "dentry", pointer, 64, 0);
	either = btf__add_union(btf, NULL, 8);
	btf__add_field(btf, "next", pointer, 0, 0);
	btf__add_field(btf, "flags", word, 0, 0);
	paths = btf__add_array(btf, word, path, 2);
	btf__add_struct(btf, "file", 80);
	btf__add_field(btf, "count", atomic, 0, 0);
	btf__add_field(btf, "path", path, 64, 0);
	btf__add_field(btf, NULL, either, 192, 0);
	btf__add_field(btf, "low", word, 256, 3);
	btf__add_field(btf, "high", word, 259, 9);
	btf__add_field(btf, "others", paths, 384, 0);
	raw = btf__raw_data(btf, &size);
	bytes = g_bytes_new(raw, size);
	btf__free(btf);
	return bytes;
}

TEST(a_member_is_named_as_far_as_the_bytes_tell)
{
	static const struct {
		uint64_t offset, size;
		const char *path;
		bool is_pointer;
	} cases[] = {
		{ 0, 1, ".count", false },
		{ 16, 8, ".path.dentry", true },
		{ 8, 16, ".path", true },
		{ 24, 8, ".next|flags", false },
		{ 32, 1, ".low|high", false },
		{ 33, 1, ".high", false },
		{ 40, 1, "", false },
		{ 72, 8, ".others[].dentry", true },
		{ 20, 1, ".path.dentry", false },
	};
	g_autoptr(GBytes) btf = make_btf();
	OWNED(code) code = code_new(CODE_KERNEL, "vmlinux", symtab_new());
	struct data_types *types = data_types_from_btf(code, bytes_of(btf), NULL);

	for (size_t i = 0; i < G_N_ELEMENTS(cases); i++) {
		const struct typed_offset at = { types->find_struct(types, "file"),
						 cases[i].offset };
		g_autoptr(GString) path = g_string_new(NULL);

		assert_int_equal(members_append_path(path, types, at, cases[i].size),
				 !!*cases[i].path);
		assert_string_equal(path->str, cases[i].path);
		assert_int_equal(!!members_pointee(types, at), cases[i].is_pointer);
	}
	types->free(types);
}

RUN_TESTS(T(a_pointer_keeps_its_type_through_moves_loads_and_offsets),
	  T(a_call_keeps_only_the_registers_that_it_saves), T(any_other_write_loses_the_type),
	  T(paths_must_agree_unless_one_has_null), T(any_bytes_can_be_followed),
	  T(a_member_is_named_as_far_as_the_bytes_tell))
