#include "host/helpers/plugin/vcpu.h"
#include "host/model/value.h"

#define GRANULE 16 /* bytes of the kernel's code; a function mostly starts at one */
#define GRANULES (1U << 22)
#define MAX_GRANULES_FILLED 4096

#define ABOVE_RAM (1ULL << 62)

/* The kernel's own functions never move, so the host is asked only once about each. */
static GArray *permanent;		/* of struct tcg_function */
static uint32_t permanent_at[GRANULES]; /* by granule: an index into that, or 0 */

static void keep(const struct tcg_function *function, uint64_t gva)
{
	uint64_t last = MIN((function->end_gva - 1) / GRANULE, gva / GRANULE + MAX_GRANULES_FILLED);
	uint64_t first = MAX(function->start_gva / GRANULE, gva / GRANULE - MAX_GRANULES_FILLED);

	g_array_append_vals(permanent, function, 1);
	for (uint64_t granule = first; granule <= last; granule++)
		permanent_at[granule % GRANULES] = permanent->len - 1;
}

/*
 * Privileged code at a low address is boot code, as after a kexec. The new kernel may then take the
 * old one's addresses.
 */
static void forget_at_boot_code(const struct regs *regs)
{
	if (regs->user || gva_is_kernel(regs->ip) || permanent->len == 1)
		return;
	g_array_set_size(permanent, 1);
	memset(permanent_at, 0, sizeof(permanent_at));
}

static struct tcg_function function_at(unsigned vcpu, uint64_t gva)
{
	const struct tcg_function *known;
	struct tcg_stop *stop;

	if (!permanent)
		permanent = g_array_set_size(g_array_new(false, true, sizeof(*known)), 1);
	known = &g_array_index(permanent, struct tcg_function,
			       permanent_at[gva / GRANULE % GRANULES]);
	if (gva >= known->start_gva && gva < known->end_gva)
		return *known;
	stop = plugin_prepare_stop(vcpu, TCG_STOP_NEW_CODE, gva);
	forget_at_boot_code(&stop->regs);
	if (!plugin_stop(stop))
		return (struct tcg_function){ .number = TCG_UNKNOWN_FUNCTION,
					      .end_gva = UINT64_MAX };
	if (stop->function.is_permanent && permanent->len < GRANULES)
		keep(&stop->function, gva);
	return stop->function;
}

/* @gva is the address of the block. */
static void add_insn_counters(struct segment *segment, const struct block *block, uint64_t gva,
			      const struct tcg_function *function)
{
	uint32_t first = MAX(shared->insn_counter_count, 1),
		 count = (uint32_t)(segment->end - segment->first);

	if (first + count > TCG_MAX_INSN_COUNTERS) {
		shared->is_out_of_insn_counters = true;
		return;
	}
	for (uint32_t i = 0; i < count; i++)
		shared->insn_counters[first + i] = (struct tcg_insn_counter){
			.address = gva + block->ops[segment->first + i].offset - function->bias,
			.function = function->number,
		};
	segment->insn_counter = first;
	shared->insn_counter_count = first + count;
}

static void fill(struct segment *segment, struct block *block, const struct vcpu *vcpu)
{
	struct op *first = &block->ops[segment->first], *op = first,
		  *end = block->ops + block->count;
	uint64_t gva = vcpu->gva + first->offset;
	struct tcg_function function = function_at(vcpu->index, gva);

	while (op++->kind != OP_MASK_INTERRUPTS && op < end &&
	       vcpu->gva + op->offset < function.end_gva)
		;
	if (op < end)
		op->flags |= OP_BOUNDARY;
	segment->end = (uint16_t)(op - block->ops);
	segment->size = (uint16_t)((op < end ? op->offset : block->size) - first->offset);
	segment->function = function.number;
	if (function.start_gva && gva_is_kernel(gva))
		segment->cached_at = ABOVE_RAM | (uint64_t)function.number << 32 |
				     (uint32_t)(gva - function.start_gva);
	if (shared->counts_each_instruction)
		add_insn_counters(segment, block, vcpu->gva, &function);
}

void block_divide(struct block *block, const struct vcpu *vcpu)
{
	struct segment *segment = &block->head;

	for (fill(segment, block, vcpu); segment->end < block->count; segment = segment->next) {
		segment->next = g_new0(struct segment, 1);
		segment->next->first = segment->end;
		segment->next->follows_cli =
			segment->follows_cli ||
			block->ops[segment->end - 1].kind == OP_MASK_INTERRUPTS;
		fill(segment->next, block, vcpu);
	}
}

bool block_find_operand(struct vcpu *vcpu, const struct op *op, const struct op *now,
			uint64_t loaded_gva, uint64_t *gva)
{
	const struct block *block = vcpu->block;
	struct op_registers registers = { .known = OP_REGISTERS_ALL };

	for (enum gpr gpr = 0; gpr < GPR_COUNT; gpr++)
		registers.values[OP_REG_GENERAL + gpr] = cpu_register(vcpu->cpu, gpr);
	for (const struct op *later = op; later < now; later++)
		value_forget(&registers, later);
	for (const struct op *earlier = now; earlier < op; earlier++) {
		const struct op_value *value = &block->values[earlier - block->ops];
		bool loads = earlier == now && value->is_loaded && loaded_gva;
		uint64_t loaded =
			loads ? memory_read(&vcpu->memory, loaded_gva, value->right_size) : 0;

		value_apply(&registers, earlier, value, vcpu->gva + earlier->offset,
			    loads ? &loaded : NULL);
	}
	return value_evaluate(&registers, &block->values[op - block->ops], vcpu->gva + op->offset,
			      NULL, gva);
}

void block_free(struct block *block)
{
	for (struct segment *segment = block->head.next, *next; segment; segment = next) {
		next = segment->next;
		g_free(segment);
	}
	g_free(block->values);
	g_free(block);
}
