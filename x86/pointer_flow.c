#include "x86/pointer_flow.h"

#include <capstone/capstone.h>

#include "base/sorted.h"
#include "x86/gpr_names.h"
#include "x86/insn.h"

#define MAX_WORK 2000000 /* visits of an instruction */
#define BIT(gpr) (1U << (gpr))
#define ALL_REGISTERS (BIT(GPR_COUNT) - 1)
#define STRING_REGISTERS (BIT(GPR_AX) | BIT(GPR_CX) | BIT(GPR_SI) | BIT(GPR_DI))
#define CALLER_SAVED \
	(STRING_REGISTERS | BIT(GPR_DX) | BIT(GPR_R8) | BIT(GPR_R9) | BIT(GPR_R10) | BIT(GPR_R11))

/* What an instruction leaves in the register @to. */
enum effect {
	EFFECT_NONE,
	EFFECT_NULL,
	EFFECT_ADDRESS, /* @base + @displacement, perhaps with an index */
	EFFECT_EITHER,	/* the same, or what it had */
	EFFECT_LOAD,	/* from that address */
	EFFECT_TYPE,	/* a pointer to @type */
};

struct step {
	enum effect effect;
	enum gpr to, base;
	unsigned scale; /* of the index; 0 without one */
	int64_t displacement;
	uint32_t type;
	uint32_t clobbered; /* a bit for each register */

	bool goes_on;	     /* to the next instruction */
	bool jumps_by_table; /* to any */
	bool jumps;
	uint64_t jump_offset;

	uint32_t hinted[GPR_COUNT];
	bool is_reached, is_stale;
};

struct flow {
	const struct pointer_sources *sources;
	GArray *points, *steps;
	size_t work;
};

static struct flow_point *point_at(const struct flow *flow, size_t index)
{
	return &g_array_index(flow->points, struct flow_point, index);
}

static struct step *step_at(const struct flow *flow, size_t index)
{
	return &g_array_index(flow->steps, struct step, index);
}

static bool starts_by(const GArray *points, size_t index, uint64_t offset)
{
	return g_array_index(points, struct flow_point, index).start <= offset;
}

const struct flow_point *pointer_flow_at(const GArray *points, uint64_t offset)
{
	size_t count = sorted_count(points, offset, starts_by);
	const struct flow_point *point =
		count ? &g_array_index(points, struct flow_point, count - 1) : NULL;

	return point && offset < point->end ? point : NULL;
}

static enum gpr whole_register(const cs_x86_op *operand)
{
	return operand->type == X86_OP_REG && operand->size == sizeof(uint64_t) ?
		       gpr_named(operand->reg) :
		       GPR_COUNT;
}

/* Capstone's own account of what is written has gaps, so this errs towards too much. */
static uint32_t clobbered_by(const cs_insn *insn, const struct insn *decoded)
{
	const cs_detail *detail = insn->detail;
	uint32_t clobbered = decoded->kind == INSN_REPEAT ? STRING_REGISTERS : 0;
	unsigned written = 1;

	switch (insn->id) {
	case X86_INS_CMP:
	case X86_INS_TEST:
	case X86_INS_BT:
	case X86_INS_PUSH:
	case X86_INS_NOP:
	case X86_INS_JMP:
		return 0;
	case X86_INS_CMPXCHG8B:
	case X86_INS_CMPXCHG16B:
		clobbered |= BIT(GPR_DX);
		__attribute__((fallthrough));
	case X86_INS_CMPXCHG:
		clobbered |= BIT(GPR_AX);
		break;
	case X86_INS_XCHG:
	case X86_INS_XADD:
	case X86_INS_MULX:
		written = 2;
	}
	for (unsigned i = 0; i < MIN(written, detail->x86.op_count); i++)
		if (detail->x86.operands[i].type == X86_OP_REG)
			clobbered |= BIT(gpr_named(detail->x86.operands[i].reg));
	for (unsigned i = 0; i < detail->regs_write_count; i++)
		clobbered |= BIT(gpr_named(detail->regs_write[i]));
	return clobbered;
}

static void describe_memory(struct step *step, const cs_insn *insn, const x86_op_mem *memory,
			    const struct pointer_sources *sources)
{
	bool is_relative = memory->base == X86_REG_RIP, loads = insn->id == X86_INS_MOV;

	step->base = gpr_named(memory->base);
	step->scale = memory->index ? (unsigned)memory->scale : 0;
	step->displacement = memory->disp;
	if (step->base != GPR_COUNT && !memory->segment) {
		step->effect = loads ? EFFECT_LOAD : EFFECT_ADDRESS;
	} else if (loads && (is_relative || !memory->base)) {
		step->effect = EFFECT_TYPE;
		step->type = sources->in_variable(
			sources->context,
			(uint64_t)memory->disp + (is_relative ? insn->address + insn->size : 0),
			memory->segment == X86_REG_GS);
	}
}

static void describe_result(struct step *step, const cs_insn *insn,
			    const struct pointer_sources *sources)
{
	const cs_x86_op *first = insn->detail->x86.operands, *second = first + 1;
	bool is_conditional = g_str_has_prefix(insn->mnemonic, "cmov");

	if (insn->detail->x86.op_count != 2 || first->type != X86_OP_REG)
		return;
	step->to = gpr_named(first->reg);
	if (insn->id == X86_INS_XOR && second->type == X86_OP_REG && first->reg == second->reg) {
		step->effect = first->size >= sizeof(uint32_t) ? EFFECT_NULL : EFFECT_NONE;
	} else if (whole_register(first) == GPR_COUNT) {
		return;
	} else if (second->type == X86_OP_MEM &&
		   (insn->id == X86_INS_MOV || insn->id == X86_INS_LEA)) {
		describe_memory(step, insn, &second->mem, sources);
	} else if (second->type == X86_OP_IMM &&
		   (insn->id == X86_INS_ADD || insn->id == X86_INS_SUB)) {
		step->effect = EFFECT_ADDRESS;
		step->base = step->to;
		step->displacement = insn->id == X86_INS_ADD ? second->imm : -second->imm;
	} else if (whole_register(second) != GPR_COUNT &&
		   (insn->id == X86_INS_MOV || is_conditional)) {
		step->effect = is_conditional ? EFFECT_EITHER : EFFECT_ADDRESS;
		step->base = whole_register(second);
	}
}

static void describe_control(struct step *step, struct flow_point *point, const struct insn *insn,
			     struct bytes code, uint64_t gva)
{
	uint64_t target = point->end + (uint64_t)insn->immediate;
	bool jumps = insn->kind == INSN_JUMP || insn->kind == INSN_BRANCH;

	point->is_call = insn->kind == INSN_CALL || insn->kind == INSN_CALL_INDIRECT;
	if (point->is_call)
		step->clobbered = CALLER_SAVED;
	step->goes_on = insn->kind != INSN_JUMP && insn->kind != INSN_JUMP_INDIRECT &&
			insn->kind != INSN_RETURN && insn->kind != INSN_MODE_SWITCH;
	step->jumps_by_table = insn->kind == INSN_JUMP_INDIRECT && insn->operand == INSN_INDEXED;
	step->jumps = jumps && target < code.size;
	step->jump_offset = target;
	if (insn->kind == INSN_CALL || (jumps && !step->jumps))
		point->target_gva = gva + target;
}

/* Ends at the first instruction whose size is unknown. */
static void decode(struct flow *flow, csh handle, struct bytes code, uint64_t gva)
{
	const struct pointer_sources *sources = flow->sources;
	cs_insn *insn = cs_malloc(handle);

	for (uint32_t offset = 0; offset < code.size;) {
		struct bytes rest = bytes_slice(code, offset, code.size - offset);
		const struct insn decoded = insn_decode(rest.data, rest.size);
		struct flow_point point = { .start = offset, .end = offset + decoded.size };
		struct step step = { .clobbered = ALL_REGISTERS };
		uint64_t address = gva + offset;

		if (!decoded.size)
			break;
		if (cs_disasm_iter(handle, &rest.data, &rest.size, &address, insn) &&
		    insn->size == decoded.size) {
			step.clobbered = clobbered_by(insn, &decoded);
			describe_result(&step, insn, sources);
		}
		describe_control(&step, &point, &decoded, code, gva);
		if (decoded.kind == INSN_CALL) {
			step.effect = EFFECT_TYPE;
			step.to = GPR_AX;
			step.type = sources->from_call(sources->context, point.target_gva);
		}
		g_array_append_val(flow->points, point);
		g_array_append_val(flow->steps, step);
		offset = point.end;
	}
	cs_free(insn, 1);
}

static uint64_t size_of(const struct flow *flow, uint32_t type)
{
	return type ? flow->sources->size_of(flow->sources->context, type) : 0;
}

/* Of two types in one register, the larger is the object that holds the other. */
static void place_hint(struct flow *flow, const struct pointer_hint *hint)
{
	for (size_t i = hint->start ? sorted_count(flow->points, hint->start - 1, starts_by) : 0;
	     i < flow->points->len && point_at(flow, i)->start < hint->end &&
	     flow->work++ < MAX_WORK;
	     i++) {
		uint32_t *hinted = &step_at(flow, i)->hinted[hint->gpr];

		*hinted = size_of(flow, hint->type) > size_of(flow, *hinted) ? hint->type : *hinted;
	}
}

static void apply_hints(const struct flow *flow, const struct step *step, struct pointer *registers)
{
	for (enum gpr gpr = 0; gpr < GPR_COUNT; gpr++) {
		struct pointer *pointer = &registers[gpr];

		if (!step->hinted[gpr] ||
		    ((uint64_t)pointer->offset < size_of(flow, pointer->type) &&
		     size_of(flow, pointer->type) >= size_of(flow, step->hinted[gpr])))
			continue;
		pointer->type = step->hinted[gpr];
		pointer->offset = 0;
		pointer->is_null = false;
	}
}

static struct pointer join(struct pointer a, struct pointer b)
{
	struct pointer both = { 0 };

	if (a.is_null || b.is_null)
		return a.is_null ? b : a;
	if (a.type == b.type && a.offset == b.offset)
		both = (struct pointer){ .type = a.type, .offset = a.offset };
	if (a.origin == b.origin && a.distance == b.distance) {
		both.origin = a.origin;
		both.distance = a.distance;
	}
	return both;
}

/* An index leads to another element, if it is scaled by their size. */
static struct pointer address_of(const struct flow *flow, const struct step *step,
				 struct pointer base)
{
	struct pointer sum = { 0 };

	if (base.is_null && !step->scale && !step->displacement)
		return base;
	if (base.type && (!step->scale || step->scale == size_of(flow, base.type)) &&
	    !__builtin_add_overflow(base.offset, step->displacement, &sum.offset))
		sum.type = base.type;
	if (base.origin && !step->scale &&
	    !__builtin_add_overflow(base.distance, step->displacement, &sum.distance))
		sum.origin = base.origin;
	return sum;
}

static struct pointer result_of(const struct flow *flow, const struct step *step,
				const struct pointer *registers)
{
	const struct pointer_sources *sources = flow->sources;
	struct pointer address = { 0 };

	if (step->effect == EFFECT_TYPE || step->effect == EFFECT_NULL)
		return (struct pointer){ step->type, .is_null = step->effect == EFFECT_NULL };
	address = address_of(flow, step, registers[step->base]);
	if (step->effect == EFFECT_LOAD)
		return (struct pointer){
			.type = address.type ? sources->in_object(sources->context, address.type,
								  address.offset) :
					       0,
		};
	return step->effect == EFFECT_EITHER ? join(address, registers[step->to]) : address;
}

static void arrive(struct flow *flow, size_t index, const struct pointer *registers)
{
	struct pointer *known = point_at(flow, index)->registers;
	struct step *step = step_at(flow, index);

	flow->work++;
	step->is_stale |= !step->is_reached;
	for (enum gpr gpr = 0; gpr < GPR_COUNT; gpr++) {
		struct pointer joined =
			step->is_reached ? join(known[gpr], registers[gpr]) : registers[gpr];

		step->is_stale |= memcmp(&joined, &known[gpr], sizeof(joined)) != 0;
		known[gpr] = joined;
	}
	step->is_reached = true;
}

static void leave(struct flow *flow, size_t index)
{
	const struct step *step = step_at(flow, index);
	const struct flow_point *target;
	struct pointer registers[GPR_COUNT], result = { 0 };

	memcpy(registers, point_at(flow, index)->registers, sizeof(registers));
	apply_hints(flow, step, registers);
	if (step->effect && step->to != GPR_COUNT)
		result = result_of(flow, step, registers);
	for (enum gpr gpr = 0; gpr < GPR_COUNT; gpr++)
		if (step->effect && gpr == step->to)
			registers[gpr] = result;
		else if (step->clobbered & BIT(gpr))
			registers[gpr] = (struct pointer){ 0 };
	if (step->goes_on && index + 1 < flow->points->len)
		arrive(flow, index + 1, registers);
	if (step->jumps && (target = pointer_flow_at(flow->points, step->jump_offset)))
		arrive(flow, (size_t)(target - point_at(flow, 0)), registers);
	for (size_t each = index + 1; step->jumps_by_table && each < flow->points->len; each++)
		arrive(flow, each, registers);
}

/* Returns false if the registers have not settled. */
static bool settle(struct flow *flow)
{
	struct pointer entry[GPR_COUNT] = { 0 };
	bool has_changed = true;

	for (enum gpr gpr = 0; gpr < GPR_COUNT && !flow->sources->is_fragment; gpr++)
		entry[gpr].origin = gpr == GPR_SP ? 0 : (uint8_t)(gpr + 1);
	arrive(flow, 0, entry);
	while (has_changed && flow->work < MAX_WORK) {
		has_changed = false;
		for (size_t i = 0; i < flow->points->len && flow->work++ < MAX_WORK; i++) {
			if (!step_at(flow, i)->is_stale)
				continue;
			step_at(flow, i)->is_stale = false;
			has_changed = true;
			leave(flow, i);
		}
	}
	return flow->work < MAX_WORK;
}

GArray *pointer_flow(struct bytes code, uint64_t gva, const struct pointer_sources *sources)
{
	g_autoptr(GArray) steps = g_array_new(false, false, sizeof(struct step));
	struct flow flow = { sources, g_array_new(false, false, sizeof(struct flow_point)), steps,
			     0 };
	csh handle;

	if (cs_open(CS_ARCH_X86, CS_MODE_64, &handle) != CS_ERR_OK)
		return flow.points;
	cs_option(handle, CS_OPT_DETAIL, CS_OPT_ON);
	decode(&flow, handle, code, gva);
	cs_close(&handle);
	for (guint i = 0; i < sources->hints->len; i++)
		place_hint(&flow, &g_array_index(sources->hints, struct pointer_hint, i));
	if (!flow.points->len || !settle(&flow))
		return g_array_set_size(flow.points, 0);
	for (size_t i = 0; i < steps->len; i++)
		apply_hints(&flow, step_at(&flow, i), point_at(&flow, i)->registers);
	return flow.points;
}
