/* The decoder, against Capstone. */
#include <capstone/capstone.h>

#include "tests/unit/fake_guest.h"
#include "tests/unit/unit.h"
#include "x86/insn.h"
#include "x86/prologue.h"

#define DECODE(text) insn_decode((const uint8_t *)(text), sizeof(text) - 1)
#define ADDRESS 0x400000000000

/* Capstone 4 misreads some prefixes that no compiler emits, so there is at most one, and a REX. */
static void make_insn(GRand *random, uint8_t code[INSN_MAX_SIZE])
{
	static const uint8_t prefixes[] = { 0x26, 0x2e, 0x36, 0x3e, 0x64, 0x65,
					    0x66, 0x67, 0xf0, 0xf2, 0xf3 };
	unsigned at = 0;

	for (unsigned i = 0; i < INSN_MAX_SIZE; i++)
		code[i] = (uint8_t)below(random, 256);
	if (!below(random, 3))
		code[at++] = prefixes[below(random, sizeof(prefixes))];
	if (below(random, 2))
		code[at++] = (uint8_t)(0x40 + below(random, 16));
	if (!below(random, 3))
		code[at] = 0x0f;
	while (code[at] >> 4 == 4 || memchr(prefixes, code[at], sizeof(prefixes)))
		code[at] = (uint8_t)below(random, 256);
}

static enum insn_kind kind_by_capstone(csh handle, const cs_insn *theirs)
{
	const cs_x86 *x86 = &theirs->detail->x86;
	bool is_direct = x86->operands[0].type == X86_OP_IMM;

	switch (theirs->id) {
	case X86_INS_JMP:
		return is_direct ? INSN_JUMP : INSN_JUMP_INDIRECT;
	case X86_INS_CALL:
		return is_direct ? INSN_CALL : INSN_CALL_INDIRECT;
	case X86_INS_RET:
		return INSN_RETURN;
	case X86_INS_SYSCALL:
	case X86_INS_SYSRET:
	case X86_INS_IRET:
	case X86_INS_IRETD:
	case X86_INS_IRETQ:
		return INSN_MODE_SWITCH;
	case X86_INS_PUSH:
		return x86->opcode[0] >> 4 == 5 ? INSN_PUSH : INSN_OTHER;
	case X86_INS_HLT:
	case X86_INS_MWAIT:
		return INSN_HALT;
	case X86_INS_RDTSC:
	case X86_INS_RDTSCP:
		return INSN_READ_TIME;
	case X86_INS_MOV:
		return x86->operands[0].type == X86_OP_REG && x86->operands[0].reg == X86_REG_CR3 ?
			       INSN_SET_CR3 :
			       INSN_OTHER;
	case X86_INS_XBEGIN:
		return INSN_OTHER;
	default:
		return cs_insn_group(handle, theirs, CS_GRP_BRANCH_RELATIVE) ? INSN_BRANCH :
									       INSN_OTHER;
	}
}

static void assert_same(csh handle, const struct insn *ours, const cs_insn *theirs)
{
	const cs_x86 *x86 = &theirs->detail->x86;

	assert_int_equal(ours->size, theirs->size);
	if (ours->kind != INSN_PAUSE && ours->kind != INSN_REPEAT)
		assert_int_equal(ours->kind, kind_by_capstone(handle, theirs));
	if (ours->kind == INSN_BRANCH || ours->kind == INSN_JUMP || ours->kind == INSN_CALL)
		assert_int_equal(ADDRESS + ours->size + ours->immediate, x86->operands[0].imm);
	for (unsigned i = 0; ours->operand && i < x86->op_count; i++) {
		const x86_op_mem *memory = &x86->operands[i].mem;

		if (x86->operands[i].type != X86_OP_MEM)
			continue;
		assert_int_equal((int32_t)ours->displacement, (int32_t)memory->disp);
		assert_int_equal(ours->operand == INSN_IP_RELATIVE,
				 memory->base == X86_REG_RIP || memory->base == X86_REG_EIP);
	}
}

/* Capstone 4 leaves out the ModRM byte of UD1, and misreads size prefixes on what branches. */
static bool is_disputed(const struct insn *insn)
{
	if (insn->opcode == 0x0fb9)
		return true;
	return (insn->prefixes & (INSN_OPERAND_16 | INSN_ADDRESS_32)) &&
	       (insn->kind == INSN_BRANCH || insn->kind == INSN_JUMP || insn->kind == INSN_CALL ||
		insn->kind == INSN_RETURN);
}

TEST(random_instructions_decode_as_in_capstone)
{
	const unsigned tries = 200000;
	unsigned compared = 0;
	SEEDED(random);
	cs_insn *theirs;
	csh handle;

	assert_int_equal(cs_open(CS_ARCH_X86, CS_MODE_64, &handle), CS_ERR_OK);
	cs_option(handle, CS_OPT_DETAIL, CS_OPT_ON);
	theirs = cs_malloc(handle);
	for (unsigned i = 0; i < tries; i++) {
		uint8_t code[INSN_MAX_SIZE];
		struct bytes rest = { code, sizeof(code) };
		struct insn ours;

		make_insn(random, code);
		ours = insn_decode(code, sizeof(code));
		if (!ours.size || is_disputed(&ours) ||
		    !cs_disasm_iter(handle, &rest.data, &rest.size, &(uint64_t){ ADDRESS }, theirs))
			continue;
		assert_same(handle, &ours, theirs);
		compared++;
	}
	assert_true(compared > tries * 3 / 4);
	cs_free(theirs, 1);
	cs_close(&handle);
}

TEST(an_instruction_that_is_cut_short_or_too_long_has_no_size)
{
	uint8_t code[2 * INSN_MAX_SIZE];
	SEEDED(random);

	for (unsigned i = 0; i < 10000; i++) {
		unsigned size;

		make_insn(random, code);
		size = insn_decode(code, INSN_MAX_SIZE).size;
		for (unsigned part = 0; part <= size; part++) {
			g_autofree uint8_t *copy = g_memdup2(code, part);

			assert_int_equal(insn_decode(copy, part).size, part == size ? size : 0);
		}
	}
	memset(code, 0x66, sizeof(code));
	code[INSN_MAX_SIZE] = 0x90;
	assert_int_equal(insn_decode(code, sizeof(code)).size, 0);
	assert_int_equal(insn_decode(code + 1, sizeof(code) - 1).size, INSN_MAX_SIZE);
}

TEST(prefixes_change_the_kind_and_the_registers)
{
	struct insn plain = DECODE("\x41\xff\xe3"), untracked = DECODE("\x3e\xff\xe0");
	struct insn add = DECODE("\x48\x01\xd8"), locked = DECODE("\xf0\x48\x01\xd8");

	assert_int_equal(DECODE("\xf3\x90").kind, INSN_PAUSE);
	assert_int_equal(DECODE("\x90").kind, INSN_OTHER);
	assert_int_equal(DECODE("\xf3\x48\xab").kind, INSN_REPEAT);
	assert_int_equal(DECODE("\x48\xab").kind, INSN_OTHER);
	assert_int_equal(DECODE("\x41\x54").rm, GPR_R12);
	assert_int_equal(DECODE("\x41\x2e\x54").rm, GPR_SP);
	assert_int_equal(DECODE("\x4c\x89\xc7").reg, GPR_R8);
	assert_int_equal(DECODE("\x48\x8b\x04\x25\0\0\0\0").operand, INSN_ABSOLUTE);
	assert_int_equal(DECODE("\x4a\x8b\x04\x25\0\0\0\0").operand, INSN_INDEXED);
	assert_int_equal(insn_jump_register(&plain), GPR_R11);
	assert_int_equal(insn_jump_register(&untracked), GPR_COUNT);
	assert_true(insn_cannot_fault(&add));
	assert_false(insn_cannot_fault(&locked));
}

TEST(the_depth_of_a_trampoline_is_known_only_at_its_own_instructions)
{
	/* endbr64; push %rax; sub $0x18, %rsp; add $8, %r12; pop %rdx; and $-16, %rsp */
	static const char code[] =
		"\xf3\x0f\x1e\xfa\x50\x48\x83\xec\x18\x49\x83\xc4\x08\x5a\x48\x83\xe4\xf0";
	OWNED(fake_guest) fake = fake_guest_new(4);
	uint64_t start = fake_function(1), depth;
	struct guest_memory memory;

	fake_write(fake, start, code, sizeof(code));
	memory = fake_enter(fake);
	assert_true(prologue_stack_depth(&memory.paging, start, start + 14, &depth));
	assert_int_equal(depth, 0x18);
	assert_false(prologue_stack_depth(&memory.paging, start, start + 7, &depth));
	assert_false(prologue_stack_depth(&memory.paging, start, start + 18, &depth));
}

RUN_TESTS(T(random_instructions_decode_as_in_capstone),
	  T(an_instruction_that_is_cut_short_or_too_long_has_no_size),
	  T(prefixes_change_the_kind_and_the_registers),
	  T(the_depth_of_a_trampoline_is_known_only_at_its_own_instructions))
