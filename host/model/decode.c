#include <capstone.h>
#include <glib.h>
#include <string.h>

#include "host/model/op.h"
#include "host/model/parameters.h"
#include "x86/gpr_names.h"

struct cost {
	uint16_t latency;
	uint8_t cycles; /* between two of them, where that is more than a port's share */
	uint8_t flags;
};

#define SERIAL(cycles) SERIAL_AND(cycles, 0)
#define SERIAL_AND(cycles, more)              \
	{                                     \
		cycles, 0, OP_SERIAL | (more) \
	}

#define PORT_CYCLES 1000	    /* estimate */
#define CONTROL_REGISTER_CYCLES 170 /* estimate */
#define SEGMENT_CYCLES 10

/* Those of the system's own instructions are estimates. What is not here takes one cycle. */
static const struct {
	x86_insn ids[8];
	struct cost cost;
} costs[] = {
	{ { X86_INS_NOP, X86_INS_PREFETCH, X86_INS_PREFETCHW, X86_INS_PREFETCHT0,
	    X86_INS_PREFETCHT1, X86_INS_PREFETCHT2, X86_INS_PREFETCHNTA },
	  { 0, 0, OP_NO_ALU } },
	{ { X86_INS_IMUL, X86_INS_MUL, X86_INS_MULX, X86_INS_CRC32, X86_INS_PDEP, X86_INS_PEXT },
	  { 3, 1, 0 } },
	{ { X86_INS_DIV, X86_INS_IDIV }, { 14, 9, 0 } },
	{ { X86_INS_BSF, X86_INS_BSR }, { 4, 3, 0 } },
	{ { X86_INS_TZCNT, X86_INS_SHLD, X86_INS_SHRD, X86_INS_BTS, X86_INS_BTR, X86_INS_BTC },
	  { 2, 1, 0 } },
	{ { X86_INS_AESENC, X86_INS_AESDEC, X86_INS_SHA256RNDS2, X86_INS_FMUL, X86_INS_FADD },
	  { 4, 0, 0 } },
	{ { X86_INS_PCLMULQDQ }, { 4, 2, 0 } },
	{ { X86_INS_ADDSD, X86_INS_SUBSD, X86_INS_MULSD, X86_INS_ADDSS, X86_INS_MULSS,
	    X86_INS_PMULUDQ, X86_INS_PMULLD, X86_INS_PMOVMSKB },
	  { 3, 0, 0 } },
	{ { X86_INS_DIVSD, X86_INS_DIVSS, X86_INS_SQRTSD, X86_INS_FDIV }, { 13, 5, 0 } },
	{ { X86_INS_CLD, X86_INS_STD, X86_INS_STAC, X86_INS_CLAC }, { 1, 3, 0 } },
	{ { X86_INS_PUSHFQ, X86_INS_STI }, { 1, 4, 0 } },
	{ { X86_INS_CLI }, { 1, 4, OP_MASKS } },
	{ { X86_INS_POPFQ }, SERIAL_AND(13, OP_MASKS) },
	{ { X86_INS_LFENCE, X86_INS_SWAPGS }, SERIAL(10) },
	{ { X86_INS_WRFSBASE, X86_INS_WRGSBASE }, SERIAL(20) },
	{ { X86_INS_RDTSC, X86_INS_RDPMC }, SERIAL(37) },
	{ { X86_INS_RDTSCP, X86_INS_MFENCE, X86_INS_PAUSE, X86_INS_VERW }, SERIAL(64) },
	{ { X86_INS_SYSCALL, X86_INS_SYSRET, X86_INS_SYSENTER, X86_INS_SYSEXIT },
	  SERIAL_AND(60, OP_MASKS) },
	{ { X86_INS_RDMSR, X86_INS_WRMSR, X86_INS_CLFLUSH, X86_INS_XSETBV }, SERIAL(100) },
	{ { X86_INS_INVLPG, X86_INS_INVPCID }, SERIAL_AND(100, OP_REMAPS) },
	{ { X86_INS_CPUID, X86_INS_FXSAVE64, X86_INS_FXRSTOR64, X86_INS_XSAVE64, X86_INS_XSAVEOPT64,
	    X86_INS_XSAVEC64, X86_INS_XSAVES64 },
	  SERIAL(125) },
	{ { X86_INS_XRSTOR64, X86_INS_XRSTORS64, X86_INS_XSAVE, X86_INS_XSAVEC, X86_INS_XRSTOR },
	  SERIAL(125) },
	{ { X86_INS_IRETQ, X86_INS_IRETD, X86_INS_INT, X86_INS_INT3 },
	  SERIAL_AND(INTERRUPT_CYCLES, OP_MASKS) },
	{ { X86_INS_IN, X86_INS_OUT, X86_INS_RDRAND, X86_INS_RDSEED }, SERIAL(PORT_CYCLES) },
};

struct op_decoder {
	struct mode {
		csh handle;
		cs_insn *insn;
	} wide, narrow;	     /* for 64 and for 32 bits */
	const cs_insn *insn; /* the last one, of either */
	struct cost costs[X86_INS_ENDING];
	uint8_t registers[X86_REG_ENDING];
};

static void number_registers(uint8_t *numbers)
{
	for (unsigned name = 0; name < X86_REG_ENDING; name++)
		if (gpr_named(name) != GPR_COUNT && gpr_named(name) != GPR_SP)
			numbers[name] = (uint8_t)(OP_REG_GENERAL + gpr_named(name));
	for (uint8_t i = 0; i < 16; i++)
		numbers[X86_REG_XMM0 + i] = numbers[X86_REG_YMM0 + i] = OP_REG_VECTOR + i;
	numbers[X86_REG_EFLAGS] = OP_REG_FLAGS;
}

static bool open_mode(struct mode *mode, cs_mode bits)
{
	if (cs_open(CS_ARCH_X86, bits, &mode->handle) != CS_ERR_OK)
		return false;
	cs_option(mode->handle, CS_OPT_DETAIL, CS_OPT_ON);
	mode->insn = cs_malloc(mode->handle);
	return mode->insn;
}

static void close_mode(struct mode *mode)
{
	if (mode->insn)
		cs_free(mode->insn, 1);
	cs_close(&mode->handle);
}

struct op_decoder *op_decoder_new(void)
{
	struct op_decoder *decoder = g_new0(struct op_decoder, 1);

	if (!open_mode(&decoder->wide, CS_MODE_64) || !open_mode(&decoder->narrow, CS_MODE_32)) {
		op_decoder_free(decoder);
		return NULL;
	}
	number_registers(decoder->registers);
	for (size_t id = 0; id < X86_INS_ENDING; id++)
		decoder->costs[id].latency = 1;
	for (size_t row = 0; row < G_N_ELEMENTS(costs); row++)
		for (size_t i = 0; i < G_N_ELEMENTS(costs->ids); i++)
			decoder->costs[costs[row].ids[i]] = costs[row].cost;
	return decoder;
}

void op_decoder_free(struct op_decoder *decoder)
{
	close_mode(&decoder->wide);
	close_mode(&decoder->narrow);
	g_free(decoder);
}

/* @none marks a free place in @list. A register that finds none is left out. */
static void note_register(uint8_t *list, size_t size, uint8_t none, uint8_t number)
{
	uint8_t *place = memchr(list, none, size);

	if (number && place && !memchr(list, number, size))
		*place = number;
}

static void add_source(struct op *op, uint8_t number)
{
	note_register(op->sources, sizeof(op->sources), OP_REG_NONE, number);
}

static void add_result(struct op *op, uint8_t number)
{
	note_register(op->results, sizeof(op->results), OP_REG_UNUSED, number);
}

static void add_address(const struct op_decoder *decoder, const cs_x86_op *operand, struct op *op)
{
	op->addresses[0] = decoder->registers[operand->mem.base];
	op->addresses[1] = decoder->registers[operand->mem.index];
}

static void add_operand(const struct op_decoder *decoder, const cs_x86_op *operand, struct op *op)
{
	const uint8_t *numbers = decoder->registers;
	unsigned id = decoder->insn->id;

	if (operand->type == X86_OP_REG) {
		if (operand->access != CS_AC_WRITE)
			add_source(op, numbers[operand->reg]);
		if ((operand->access & CS_AC_WRITE) && id != X86_INS_TEST)
			add_result(op, numbers[operand->reg]);
	} else if (operand->type == X86_OP_MEM && id == X86_INS_LEA) {
		add_source(op, numbers[operand->mem.base]);
		add_source(op, numbers[operand->mem.index]);
	} else if (operand->type == X86_OP_MEM && op->latency) {
		add_address(decoder, operand, op);
		op->flags |= (operand->access & CS_AC_WRITE ? OP_STORES : 0) |
			     (operand->access != CS_AC_WRITE ? OP_LOADS : 0);
	}
}

static void add_registers(const struct op_decoder *decoder, struct op *op)
{
	const cs_detail *detail = decoder->insn->detail;
	bool sets_flags = false;

	for (unsigned i = 0; i < detail->x86.op_count; i++)
		add_operand(decoder, &detail->x86.operands[i], op);
	for (unsigned i = 0; i < detail->regs_read_count; i++)
		add_source(op, decoder->registers[detail->regs_read[i]]);
	for (unsigned i = 0; i < detail->regs_write_count; i++) {
		if (detail->regs_write[i] == X86_REG_EFLAGS)
			sets_flags = true;
		else
			add_result(op, decoder->registers[detail->regs_write[i]]);
	}
	if (sets_flags)
		add_result(op, OP_REG_FLAGS);
}

static void make_serial(struct op *op, uint16_t cycles, uint8_t flags)
{
	op->latency = cycles;
	op->flags |= OP_SERIAL | flags;
}

static void classify_move(const cs_x86 *x86, struct op *op)
{
	x86_reg to = x86->operands[0].type == X86_OP_REG ? x86->operands[0].reg : X86_REG_INVALID;

	if (to >= X86_REG_CR0 && to <= X86_REG_CR15) {
		make_serial(op, CONTROL_REGISTER_CYCLES, OP_REMAPS);
	} else if (to == X86_REG_DS || to == X86_REG_ES || to == X86_REG_FS || to == X86_REG_GS ||
		   to == X86_REG_SS) {
		make_serial(op, SEGMENT_CYCLES, 0);
	} else {
		op->latency = 0;
		op->flags |= x86->operands[1].type != X86_OP_IMM ? OP_NO_ALU : 0;
	}
}

static void classify_transfer(const cs_insn *insn, struct op *op)
{
	bool direct = insn->detail->x86.operands[0].type == X86_OP_IMM;

	op->flags |= OP_NO_ALU;
	if (insn->id == X86_INS_RET) {
		op->kind = OP_RETURN;
		op->flags |= OP_LOADS;
	} else if (insn->id == X86_INS_CALL) {
		op->kind = direct ? OP_CALL : OP_INDIRECT_CALL;
		op->flags |= OP_STORES;
	} else {
		op->kind = direct ? OP_JUMP : OP_INDIRECT_JUMP;
	}
	op->issue = (uint16_t)TICKS(op->kind == OP_JUMP ? 1 : 2);
}

/* Its accesses are not followed one by one. */
static void classify_repeat(const cs_x86 *x86, struct op *op)
{
	uint8_t pair = x86->opcode[0] & 0xfe;

	*op = (struct op){
		.results = { OP_REG_UNUSED, OP_REG_UNUSED },
		.kind = pair == 0xa4 ? OP_REPEAT_COPY :
			pair == 0xaa ? OP_REPEAT_FILL :
				       OP_REPEAT_OTHER,
		.element_size = x86->operands[0].size ?: 1,
		.issue = (uint16_t)TICKS(REPEAT_START_CYCLES),
	};
}

static bool is_repeat(const uint8_t *code, const cs_insn *insn)
{
	uint8_t opcode = insn->detail->x86.opcode[0];

	return opcode >= 0xa4 && opcode <= 0xaf && (opcode & 0xfe) != 0xa8 &&
	       (memchr(code, 0xf3, insn->size) || memchr(code, 0xf2, insn->size));
}

static void classify(const struct op_decoder *decoder, struct op *op)
{
	const cs_insn *insn = decoder->insn;
	const cs_x86 *x86 = &insn->detail->x86;
	const cs_x86_op *first = &x86->operands[0], *second = &x86->operands[1];

	switch (insn->id) {
	case X86_INS_MOV:
	case X86_INS_MOVABS:
	case X86_INS_MOVAPS:
	case X86_INS_MOVUPS:
	case X86_INS_MOVDQA:
	case X86_INS_MOVDQU:
	case X86_INS_VMOVDQA:
	case X86_INS_VMOVDQU:
		return classify_move(x86, op);
	case X86_INS_MOVZX:
	case X86_INS_MOVSX:
	case X86_INS_MOVSXD:
		return op->flags & OP_LOADS ? classify_move(x86, op) : (void)0;
	case X86_INS_XOR:
	case X86_INS_SUB:
	case X86_INS_PXOR:
	case X86_INS_XORPS:
		if (first->type == X86_OP_REG && second->type == X86_OP_REG &&
		    first->reg == second->reg) {
			op->sources[0] = OP_REG_NONE;
			op->latency = 0;
			op->flags |= OP_NO_ALU;
		}
		return;
	case X86_INS_PUSH:
	case X86_INS_POP:
	case X86_INS_LEAVE:
		op->latency = 0;
		op->flags |= OP_NO_ALU | (insn->id == X86_INS_PUSH ? OP_STORES : OP_LOADS);
		return;
	case X86_INS_JMP:
	case X86_INS_CALL:
	case X86_INS_RET:
		return classify_transfer(insn, op);
	case X86_INS_PREFETCH:
	case X86_INS_PREFETCHW:
	case X86_INS_PREFETCHT0:
	case X86_INS_PREFETCHT1:
	case X86_INS_PREFETCHT2:
	case X86_INS_PREFETCHNTA:
		op->kind = insn->id == X86_INS_PREFETCHW ? OP_PREFETCH_TO_WRITE : OP_PREFETCH;
		op->flags |= OP_PREFETCHES;
		return add_address(decoder, first, op);
	case X86_INS_CLI:
		op->kind = OP_MASK_INTERRUPTS;
		return;
	case X86_INS_INVLPG:
		op->kind = OP_FLUSH_PAGE;
		return;
	default:
		if (memchr(insn->detail->groups, X86_GRP_JUMP, insn->detail->groups_count) &&
		    first->type == X86_OP_IMM) {
			op->kind = OP_CONDITIONAL;
			op->flags |= OP_NO_ALU; /* it is fused with the comparison before it */
			op->latency = 0;
		}
	}
}

static bool disassemble_in(struct op_decoder *decoder, const struct mode *mode, const uint8_t *code,
			   size_t size)
{
	uint64_t address = 0;

	decoder->insn = mode->insn;
	return cs_disasm_iter(mode->handle, &code, &size, &address, mode->insn) && !size;
}

bool op_is_whole(struct op_decoder *decoder, const uint8_t *code, size_t size)
{
	return disassemble_in(decoder, &decoder->wide, code, size);
}

/*
 * The size tells the mode. The instructions that mean something else in 32-bit code, such as INC,
 * DEC and the moves from an absolute address, have another size in 64-bit code, or none.
 */
static const cs_insn *disassemble(struct op_decoder *decoder, const uint8_t *code, size_t size)
{
	if (op_is_whole(decoder, code, size) ||
	    disassemble_in(decoder, &decoder->narrow, code, size))
		return decoder->insn;
	return NULL;
}

static bool updates_memory(const cs_insn *insn)
{
	static const x86_insn updates[] = {
		X86_INS_ADD, X86_INS_ADC, X86_INS_SUB, X86_INS_SBB, X86_INS_INC,  X86_INS_DEC,
		X86_INS_NEG, X86_INS_NOT, X86_INS_AND, X86_INS_OR,  X86_INS_XOR,  X86_INS_BTS,
		X86_INS_BTR, X86_INS_BTC, X86_INS_SHL, X86_INS_SHR, X86_INS_XADD, X86_INS_CMPXCHG,
	};

	for (size_t i = 0; i < G_N_ELEMENTS(updates); i++)
		if (insn->id == updates[i])
			return insn->detail->x86.operands[0].type == X86_OP_MEM;
	return false;
}

struct op op_decode(struct op_decoder *decoder, const uint8_t *code, size_t size)
{
	struct op op = { .results = { OP_REG_UNUSED, OP_REG_UNUSED }, .latency = 1 };
	const cs_insn *insn = disassemble(decoder, code, size);

	if (!insn)
		return op;
	if (is_repeat(code, insn)) {
		classify_repeat(&insn->detail->x86, &op);
		return op;
	}
	op.latency = decoder->costs[insn->id].latency;
	op.issue = (uint16_t)TICKS(decoder->costs[insn->id].cycles);
	add_registers(decoder, &op);
	/* What the system's own instructions read and write is in their cost. */
	if (decoder->costs[insn->id].flags & OP_SERIAL)
		op.flags = 0;
	op.flags |= decoder->costs[insn->id].flags;
	classify(decoder, &op);
	if (insn->detail->x86.prefix[0] == X86_PREFIX_LOCK ||
	    (insn->id == X86_INS_XCHG && (op.flags & OP_ACCESSES)))
		make_serial(&op, LOCK_CYCLES - L1_CYCLES, OP_ACCESSES);
	if (op_is_locked(&op) || updates_memory(insn))
		op.kind = OP_UPDATE;
	return op;
}

/* Returns false for a register that the model does not follow, and for the likes of AH. */
static bool set_register(const struct op_decoder *decoder, x86_reg name, uint8_t *number)
{
	*number = decoder->registers[name];
	return !name || (*number && *number < OP_REG_VECTOR && name != X86_REG_AH &&
			 name != X86_REG_BH && name != X86_REG_CH && name != X86_REG_DH);
}

static bool set_address(const struct op_decoder *decoder, const x86_op_mem *memory,
			struct op_value *value)
{
	value->is_relative = memory->base == X86_REG_RIP;
	value->scale = (uint8_t)memory->scale;
	value->offset = (uint64_t)memory->disp + (value->is_relative ? decoder->insn->size : 0);
	value->right_size = sizeof(uint64_t);
	return memory->segment != X86_REG_FS && memory->segment != X86_REG_GS &&
	       (value->is_relative || set_register(decoder, memory->base, &value->base)) &&
	       set_register(decoder, memory->index, &value->index);
}

static bool set_right(const struct op_decoder *decoder, const cs_x86_op *operand,
		      struct op_value *value)
{
	if (decoder->insn->id == X86_INS_LEA)
		return set_address(decoder, &operand->mem, value);
	value->is_loaded = operand->type == X86_OP_MEM;
	value->right_size = operand->type == X86_OP_IMM ? sizeof(uint64_t) : operand->size;
	value->offset = operand->type == X86_OP_IMM ? (uint64_t)operand->imm : 0;
	return value->right_size && value->right_size <= sizeof(uint64_t) &&
	       (operand->type != X86_OP_REG || set_register(decoder, operand->reg, &value->base));
}

/* Those with one operand have a constant for their second. */
static const struct {
	x86_insn id;
	enum op_operation operation;
	bool is_signed;
	int constant;
} operations[] = {
	{ X86_INS_MOV, .operation = OP_MOVE },
	{ X86_INS_MOVABS, .operation = OP_MOVE },
	{ X86_INS_MOVZX, .operation = OP_MOVE },
	{ X86_INS_LEA, .operation = OP_MOVE },
	{ X86_INS_MOVSX, OP_MOVE, .is_signed = true },
	{ X86_INS_MOVSXD, OP_MOVE, .is_signed = true },
	{ X86_INS_ADD, .operation = OP_ADD },
	{ X86_INS_SUB, .operation = OP_SUBTRACT },
	{ X86_INS_IMUL, .operation = OP_MULTIPLY },
	{ X86_INS_AND, .operation = OP_AND },
	{ X86_INS_OR, .operation = OP_OR },
	{ X86_INS_XOR, .operation = OP_XOR },
	{ X86_INS_SHL, .operation = OP_SHIFT_LEFT },
	{ X86_INS_SHR, .operation = OP_SHIFT_RIGHT },
	{ X86_INS_SAR, .operation = OP_SHIFT_SIGNED },
	{ X86_INS_INC, OP_ADD, .constant = 1 },
	{ X86_INS_DEC, OP_ADD, .constant = -1 },
	{ X86_INS_NEG, OP_MULTIPLY, .constant = -1 },
	{ X86_INS_NOT, OP_XOR, .constant = -1 },
};

/* Of an instruction whose first operand is a whole register. */
static bool set_result(const struct op_decoder *decoder, const cs_x86 *x86, struct op_value *value)
{
	const cs_x86_op *right = &x86->operands[x86->op_count - 1];
	cs_x86_op constant = { .type = X86_OP_IMM };
	const cs_x86_op *left = x86->op_count > 1 ? right - 1 : right;
	size_t row = 0;

	while (operations[row].id != decoder->insn->id)
		if (++row == G_N_ELEMENTS(operations))
			return false;
	value->operation = operations[row].operation;
	value->is_signed = operations[row].is_signed;
	value->size = x86->operands[0].size;
	constant.imm = operations[row].constant;
	right = constant.imm ? &constant : right;
	return left != right && left->type == X86_OP_REG && set_right(decoder, right, value) &&
	       (value->operation == OP_MOVE || set_register(decoder, left->reg, &value->left));
}

struct op_value op_decode_value(struct op_decoder *decoder, const uint8_t *code, size_t size)
{
	const cs_insn *insn = disassemble(decoder, code, size);
	const cs_x86 *x86 = insn ? &insn->detail->x86 : NULL;
	const cs_x86_op *first = x86 && x86->op_count ? x86->operands : NULL;
	struct op_value value = { OP_MOVE, .size = sizeof(uint64_t) };
	bool is_known = false;

	if (insn && insn->id == X86_INS_CDQE)
		return (struct op_value){ OP_MOVE, .size = sizeof(uint64_t), .is_signed = true,
					  .right_size = sizeof(uint32_t), .base = OP_REG_GENERAL };
	if (first && first->type == X86_OP_MEM)
		is_known = (!decoder->costs[insn->id].latency || insn->id == X86_INS_INVLPG) &&
			   set_address(decoder, &first->mem, &value);
	else if (first && first->type == X86_OP_REG && first->size >= sizeof(uint32_t))
		is_known = decoder->registers[first->reg] && set_result(decoder, x86, &value);
	return is_known ? value : (struct op_value){ .operation = OP_UNKNOWN };
}

void op_schedule(struct op *ops, size_t count)
{
	uint64_t slots = 0, alu = 0, loads = 0, stores = 0, slow = 0, busiest;

	for (const struct op *op = ops; op < ops + count; op++) {
		slots += op->kind != OP_CONDITIONAL;
		alu += !(op->flags & OP_NO_ALU);
		loads += !!(op->flags & (OP_ACCESSES | OP_PREFETCHES));
		stores += !!(op->flags & OP_STORES);
		slow += op->issue;
	}
	busiest = MAX(MAX(TICKS(slots) / DISPATCH_WIDTH, TICKS(alu) / ALU_PORTS),
		      MAX(TICKS(loads) / LOAD_PORTS, TICKS(stores) / STORE_PORTS));
	/* Slow instructions keep their own units busy, and the others go on beside them. */
	for (size_t i = 0, rest = busiest - MIN(busiest, slow); i < count; i++)
		ops[i].issue += (uint16_t)((i + 1) * rest / count - i * rest / count);
}
