#include "x86/cfi_program.h"

#include <dwarf.h>

#define MAX_REMEMBERED 8
#define MAX_OPERANDS 8

/* As a base: there is only the offset. As a target: a register that no rule needs. */
#define NO_REGISTER CFI_REGISTERS

/* @base + @offset; or if @how is CFI_AT, the word there plus @addend. Sums wrap, as in DWARF. */
struct value {
	enum cfi_how how;
	unsigned base;
	uint64_t offset;
	uint64_t addend;
};

struct row {
	struct value registers[NO_REGISTER + 1];
};

struct machine {
	const struct cfi_program *program;
	struct cursor code;
	uint64_t location, wanted;
	struct row row, initial, remembered[MAX_REMEMBERED];
	unsigned depth;
};

static const struct value lost = { .how = CFI_LOST };

static struct value sum(unsigned base, uint64_t offset)
{
	return (struct value){ CFI_IS, base, offset, 0 };
}

/* The numbers are those of the psABIs. i386 has them in the order of their encoding. */
static unsigned register_of(const struct machine *machine, uint64_t number)
{
	if (number == machine->program->common->return_address_register)
		return CFI_IP;
	if (number >= (machine->program->is_32bit ? GPR_R8 : GPR_COUNT))
		return NO_REGISTER;
	return machine->program->is_32bit ? (unsigned)number : gpr_of_dwarf((unsigned)number);
}

static struct value in_register(const struct machine *machine, uint64_t number, uint64_t offset)
{
	unsigned base = register_of(machine, number);

	return base < GPR_COUNT ? sum(base, offset) : lost;
}

static bool is_constant(struct value value)
{
	return value.how == CFI_IS && value.base == NO_REGISTER;
}

static struct value load(struct value address)
{
	return address.how == CFI_IS ? (struct value){ CFI_AT, address.base, address.offset, 0 } :
				       lost;
}

static struct value add(struct value value, uint64_t amount)
{
	*(value.how == CFI_AT ? &value.addend : &value.offset) += amount;
	return value;
}

static struct value combine(unsigned op, struct value left, struct value right)
{
	if (!is_constant(right))
		return lost;
	if (op == DW_OP_plus || op == DW_OP_minus)
		return add(left, op == DW_OP_plus ? right.offset : -right.offset);
	if (!is_constant(left))
		return lost;
	if (op == DW_OP_and)
		return sum(NO_REGISTER, left.offset & right.offset);
	if (op == DW_OP_ge)
		return sum(NO_REGISTER, (int64_t)left.offset >= (int64_t)right.offset);
	return op == DW_OP_shl && right.offset < 64 ?
		       sum(NO_REGISTER, left.offset << right.offset) :
		       lost;
}

/*
 * A PLT's rule is an expression of the low bits of the instruction pointer. Those are the same
 * wherever the file is loaded, so the link address serves as a constant.
 */
static struct value operand(const struct machine *machine, unsigned op, struct cursor *code)
{
	uint64_t offset;

	if (op <= DW_OP_lit31)
		return sum(NO_REGISTER, op - DW_OP_lit0);
	offset = (uint64_t)cursor_signed_varint(code);
	if (register_of(machine, op - DW_OP_breg0) == CFI_IP)
		return sum(NO_REGISTER, machine->wanted + offset);
	return in_register(machine, op - DW_OP_breg0, offset);
}

/* Reduces an expression to a value. It knows no jump, and so cannot loop. */
static struct value evaluate(struct machine *machine, struct value first)
{
	struct cursor code = { .bytes = cursor_bytes(&machine->code,
						     cursor_varint(&machine->code)) };
	struct value stack[MAX_OPERANDS] = { first }, *top = stack;

	while (cursor_left(&code)) {
		unsigned op = (unsigned)cursor_uint(&code, 1);

		switch (op) {
		case DW_OP_lit0 ... DW_OP_lit31:
		case DW_OP_breg0 ... DW_OP_breg31:
			if (top == &stack[MAX_OPERANDS - 1])
				return lost;
			*++top = operand(machine, op, &code);
			break;
		case DW_OP_deref:
			*top = load(*top);
			break;
		case DW_OP_plus_uconst:
			*top = add(*top, cursor_varint(&code));
			break;
		default:
			if (top == stack)
				return lost;
			top--;
			*top = combine(op, top[0], top[1]);
			if (top->how == CFI_LOST)
				return lost;
		}
	}
	return code.failed ? lost : *top;
}

static uint64_t read_offset(struct machine *machine, bool is_signed)
{
	uint64_t factor = (uint64_t)machine->program->common->data_alignment_factor;

	return factor * (is_signed ? (uint64_t)cursor_signed_varint(&machine->code) :
				     cursor_varint(&machine->code));
}

/*
 * An expression that we cannot evaluate must not look like DWARF's "undefined", because an
 * undefined return address marks the outermost frame.
 */
static struct value or_unusable(struct value value)
{
	return value.how == CFI_LOST ? sum(NO_REGISTER, 0) : value;
}

static void define_register(struct machine *machine, unsigned op, uint64_t number)
{
	unsigned target = register_of(machine, number);
	struct value *value = &machine->row.registers[target];

	switch (op) {
	case DW_CFA_offset_extended:
	case DW_CFA_offset_extended_sf:
		*value = load(sum(CFI_CFA, read_offset(machine, op == DW_CFA_offset_extended_sf)));
		break;
	case DW_CFA_val_offset:
	case DW_CFA_val_offset_sf:
		*value = sum(CFI_CFA, read_offset(machine, op == DW_CFA_val_offset_sf));
		break;
	case DW_CFA_restore_extended:
		*value = machine->initial.registers[target];
		break;
	case DW_CFA_undefined:
		*value = lost;
		break;
	case DW_CFA_same_value:
		*value = (struct value){ .how = CFI_SAME };
		break;
	case DW_CFA_register:
		*value = or_unusable(in_register(machine, cursor_varint(&machine->code), 0));
		break;
	case DW_CFA_expression:
		*value = or_unusable(load(evaluate(machine, sum(CFI_CFA, 0))));
		break;
	case DW_CFA_val_expression:
		*value = or_unusable(evaluate(machine, sum(CFI_CFA, 0)));
		break;
	default:
		machine->code.failed = true;
	}
}

static void define_cfa(struct machine *machine, unsigned op)
{
	struct value *cfa = &machine->row.registers[CFI_CFA];
	struct cursor *code = &machine->code;

	if (op == DW_CFA_def_cfa || op == DW_CFA_def_cfa_sf || op == DW_CFA_def_cfa_register)
		*cfa = in_register(machine, cursor_varint(code), cfa->offset);
	else if (cfa->how != CFI_IS)
		*cfa = lost;
	if (op == DW_CFA_def_cfa || op == DW_CFA_def_cfa_offset)
		cfa->offset = cursor_varint(code);
	else if (op != DW_CFA_def_cfa_register)
		cfa->offset = read_offset(machine, true);
}

static void advance(struct machine *machine, uint64_t delta)
{
	machine->location += delta * machine->program->common->code_alignment_factor;
}

static void execute(struct machine *machine, unsigned op)
{
	const unsigned operand_mask = 0x3f;
	struct cursor *code = &machine->code;

	switch (op) {
	case DW_CFA_nop:
		break;
	case DW_CFA_advance_loc ... DW_CFA_offset - 1:
		advance(machine, op & operand_mask);
		break;
	case DW_CFA_advance_loc1 ... DW_CFA_advance_loc4:
		advance(machine, cursor_uint(code, 1U << (op - DW_CFA_advance_loc1)));
		break;
	case DW_CFA_offset ... DW_CFA_restore - 1:
		define_register(machine, DW_CFA_offset_extended, op & operand_mask);
		break;
	case DW_CFA_restore ... UINT8_MAX:
		define_register(machine, DW_CFA_restore_extended, op & operand_mask);
		break;
	case DW_CFA_def_cfa ... DW_CFA_def_cfa_offset:
	case DW_CFA_def_cfa_sf:
	case DW_CFA_def_cfa_offset_sf:
		define_cfa(machine, op);
		break;
	case DW_CFA_def_cfa_expression:
		machine->row.registers[CFI_CFA] = evaluate(machine, lost);
		break;
	case DW_CFA_remember_state:
		if (!(code->failed = machine->depth == MAX_REMEMBERED))
			machine->remembered[machine->depth++] = machine->row;
		break;
	case DW_CFA_restore_state:
		if (!(code->failed = !machine->depth))
			machine->row = machine->remembered[--machine->depth];
		break;
	case DW_CFA_GNU_args_size:
		cursor_varint(code);
		break;
	default:
		define_register(machine, op, cursor_varint(code));
	}
}

static bool run(struct machine *machine, struct bytes code)
{
	machine->code = (struct cursor){ .bytes = code };
	while (cursor_left(&machine->code) && machine->location <= machine->wanted)
		execute(machine, (unsigned)cursor_uint(&machine->code, 1));
	return !machine->code.failed;
}

static bool fits(uint64_t value, unsigned bits)
{
	return (value + (1ULL << (bits - 1))) >> bits == 0;
}

static struct cfi_change change_of(unsigned target, struct value value)
{
	if (value.how < CFI_IS || value.base == NO_REGISTER || value.addend ||
	    !fits(value.offset, 16))
		return (struct cfi_change){ .target = (uint8_t)target, .how = CFI_LOST };
	return (struct cfi_change){ (uint8_t)target, value.base, value.how, (int16_t)value.offset };
}

static enum cfi_kind compact(const struct row *row, struct cfi_rule *rule)
{
	struct value cfa = row->registers[CFI_CFA], ip = row->registers[CFI_IP];

	if (ip.how == CFI_LOST)
		return CFI_OUTERMOST;
	if (change_of(CFI_IP, ip).how == CFI_LOST || cfa.how < CFI_IS || cfa.base >= GPR_COUNT ||
	    !fits(cfa.offset, 32) || !fits(cfa.addend, 32))
		return CFI_UNUSABLE;
	rule->cfa_base = (uint8_t)cfa.base;
	rule->cfa_indirect = cfa.how == CFI_AT;
	rule->cfa_offset = (int32_t)cfa.offset;
	rule->cfa_addend = (int32_t)cfa.addend;
	for (unsigned target = 0; target <= CFI_IP; target++)
		if (row->registers[target].how != CFI_SAME)
			rule->changes[rule->count++] = change_of(target, row->registers[target]);
	return CFI_CALL;
}

void cfi_program_run(const struct cfi_program *program, uint64_t link_address,
		     struct cfi_rule *rule)
{
	const uint8_t *first = program->common->initial_instructions;
	struct machine machine;

	/* The remembered rows are most of the struct, and need no clearing. */
	memset(&machine, 0, offsetof(struct machine, remembered));
	machine.program = program;
	machine.location = program->start;
	machine.wanted = link_address;
	machine.depth = 0;
	*rule = (struct cfi_rule){ .kind = CFI_UNUSABLE };
	if (first > program->common->initial_instructions_end ||
	    !run(&machine,
		 (struct bytes){ first,
				 (size_t)(program->common->initial_instructions_end - first) }))
		return;
	machine.initial = machine.row;
	if (run(&machine, program->instructions))
		rule->kind = (uint8_t)compact(&machine.row, rule);
	if (rule->kind == CFI_CALL && program->signal)
		rule->kind = CFI_SIGNAL;
}
