/*
 * Feeds the model with what a vCPU runs, adds its counts to the function that is running, and
 * holds the vCPU when one overflows. The registers are known only at the start of a block and at
 * an access to memory. So at each of those, all instructions up to the next are run in advance.
 *
 * Until the host asks for the model, as during a boot, blocks only keep the clock.
 */
#include <err.h>
#include <stdlib.h>

#include "host/model/core.h"
#include "host/target/tcg/plugin/clock.h"
#include "host/target/tcg/plugin/memory.h"
#include "host/target/tcg/plugin/opcodes.h"

#define BLOCKS_PER_LOOK 20000
#define PLAIN_TURN_TICKS (20 * CLOCK_TURN_TICKS)

enum ending {
	ENDS_PLAINLY,
	ENDS_IN_HALT,
	ENDS_IN_RDTSC,
	ENDS_IN_NEW_ROOT,
	ENDS_IN_FLUSH,
};

struct block {
	struct block *older;
	struct block *successor; /* when it last ran */
	uint64_t gva;		 /* where it was translated */
	uint32_t function;	 /* the host's number for it, or 0 */
	uint16_t size;
	uint16_t count;
	uint8_t ending;
	bool masks; /* it may turn interrupts off */
	struct branch branch;
	struct op ops[];
};

struct vcpu {
	struct cpu *cpu;
	struct core *core;
	struct budget budget;
	unsigned index;

	struct block *block; /* the one that is running, or NULL */
	uint64_t gva;
	const struct op *next, *end; /* what the model has yet to run of it */
	const struct op *accessing;
	enum ending ending;
	uint64_t after_ending_gva;
	bool took_interrupts;
	uint64_t repeats_left; /* that the model has run in advance */

	uint64_t clocked; /* the core's time, as far as the clock has it */
	uint64_t turn_ticks;
	uint32_t blocks_to_look;

	struct tcg_cell *cells; /* of the function; NULL while nothing is sampled */
	struct meter {
		const uint64_t *count;
		uint64_t seen, due;
	} meters[TCG_MAX_METERS];
	unsigned meter_count;
	uint64_t random;
	struct memory memory;
};

static struct vcpu *vcpus[TCG_MAX_VCPUS];
static struct block *newest;
static struct last_level *last_level;
static struct op_decoder *decoder;

/* From half the period to one and a half, so that no loop stays in step with it. */
static uint64_t draw_period(struct vcpu *vcpu, unsigned meter)
{
	uint64_t period = shared->meters[meter].period;

	vcpu->random = vcpu->random * 6364136223846793005 + 1442695040888963407;
	return period - period / 2 + (vcpu->random >> 24) % (period | 1);
}

static void look(struct vcpu *vcpu, uint64_t gva, enum tcg_hold_reason reason)
{
	struct tcg_hold *hold = hold_fill(vcpu->index, reason, gva);

	hold->wanted = false;
	clock_publish();
	vcpu->blocks_to_look = hold_wait(hold) && hold->order != TICKER_STOP ? BLOCKS_PER_LOOK : 0;
}

__attribute__((noinline)) static struct vcpu *adopt(unsigned index, struct cpu *cpu,
						    const struct block *block)
{
	struct vcpu *vcpu = vcpus[index] = calloc(1, sizeof(*vcpu));

	plugin_adopt(index, cpu, block->count);
	last_level = last_level ?: last_level_new(shared->vcpu_count, memory_open());
	if (!vcpu || !last_level || !(vcpu->core = core_new(last_level, index)))
		errx(1, "no memory for the model");
	vcpu->cpu = cpu;
	vcpu->memory.cpu = cpu;
	vcpu->budget = budget_of(cpu);
	vcpu->index = index;
	vcpu->random = index;
	vcpu->meter_count = shared->meter_count;
	for (unsigned i = 0; i < vcpu->meter_count; i++)
		vcpu->meters[i] = (struct meter){ &vcpu->core->counts[shared->meters[i].count], 0,
						  draw_period(vcpu, i) };
	memory_forget(&vcpu->memory, true);
	clock_wake(index);
	look(vcpu, block->gva, TCG_HOLD_FIRST);
	return vcpu;
}

/* Where the counts of a step came about. */
struct step {
	const struct op *first; /* of those that were run */
	uint64_t gva;		/* at which the registers stand */
	uint64_t data_gva;
	unsigned branch_size; /* if they stand after @first, a branch */
};

static const struct op *culprit(const struct vcpu *vcpu, const struct op *op, unsigned meter,
				uint64_t due)
{
	const struct core *core = vcpu->core;
	uint64_t number = core->counts[MODEL_INSTRUCTIONS] - (uint64_t)(vcpu->next - op);
	enum model_count kind = shared->meters[meter].count;

	for (; op + 1 < vcpu->next; op++, number++)
		if (kind == MODEL_CYCLES       ? core->window[number % WINDOW_SIZE] >= TICKS(due) :
		    kind == MODEL_INSTRUCTIONS ? number + 1 >= due :
						 kind != MODEL_BRANCHES)
			break;
	return op;
}

__attribute__((noinline)) static void hold_for(struct vcpu *vcpu, unsigned index,
					       const struct step *step)
{
	struct meter *meter = &vcpu->meters[index];
	bool overflows = meter->seen >= meter->due;
	const struct op *op = culprit(vcpu, step->first, index, overflows ? meter->due : 0);
	struct tcg_hold *hold =
		hold_fill(vcpu->index, overflows ? TCG_HOLD_OVERFLOW : TCG_HOLD_WITNESS, step->gva);

	if (overflows)
		meter->due = MAX(meter->due + draw_period(vcpu, index), meter->seen + 1);
	hold->cell = (uint32_t)(&vcpu->cells[index] - shared->cells);
	hold->last_gva = vcpu->gva + op->offset;
	hold->last_size = step->branch_size;
	hold->data_gva = step->data_gva;
	clock_publish();
	hold_wait(hold);
}

static inline void account(struct vcpu *vcpu, const struct step *step)
{
	for (unsigned i = 0; vcpu->cells && i < vcpu->meter_count; i++) {
		struct meter *meter = &vcpu->meters[i];
		struct tcg_cell *cell = &vcpu->cells[i];
		uint64_t count = *meter->count;

		if (count == meter->seen)
			continue;
		cell->count += count - meter->seen;
		meter->seen = count;
		if (__builtin_expect(count >= meter->due || cell->count > cell->witnessed, false))
			hold_for(vcpu, i, step);
	}
}

static inline void run(struct vcpu *vcpu, const struct op *op, uint64_t loaded)
{
	vcpu->next = core_run(vcpu->core, op, vcpu->end, loaded);
	if (vcpu->next == vcpu->end)
		vcpu->core->counts[MODEL_BRANCHES] += op_is_branch(vcpu->end - 1);
}

__attribute__((noinline)) static void name_block(struct vcpu *vcpu, struct block *block)
{
	uint64_t granule = (vcpu->gva - shared->kernel_start_gva) / TCG_GRANULE;
	struct tcg_hold *hold;

	if (granule < TCG_MAX_GRANULES && (block->function = shared->functions[granule]))
		return;
	hold = hold_fill(vcpu->index, TCG_HOLD_UNNAMED, vcpu->gva);
	block->function = hold_wait(hold) ? hold->function : 0;
}

static inline void enter_function(struct vcpu *vcpu, struct block *block)
{
	if (!atomic_load_explicit(&shared->sampling, memory_order_relaxed)) {
		vcpu->cells = NULL;
		return;
	}
	if (!block->function)
		name_block(vcpu, block);
	for (unsigned i = 0; !vcpu->cells && i < vcpu->meter_count; i++) {
		struct meter *meter = &vcpu->meters[i];

		meter->due += *meter->count - meter->seen;
		meter->seen = *meter->count;
	}
	vcpu->cells = &shared->cells[tcg_cell_index(shared, block->function, vcpu->index)];
}

__attribute__((noinline)) static void follow_ending(struct vcpu *vcpu, uint64_t gva)
{
	switch (vcpu->ending) {
	case ENDS_IN_RDTSC:
		/* After a fault earlier in the block, the registers hold something else. */
		if (gva == vcpu->after_ending_gva)
			clock_follow(vcpu->index, vcpu->cpu, vcpu->budget);
		break;
	case ENDS_IN_HALT:
		if (shared->holds[vcpu->index].halted)
			clock_wake(vcpu->index);
		break;
	default:
		memory_forget(&vcpu->memory, vcpu->ending == ENDS_IN_FLUSH);
	}
}

/* What every block does, with the model or without. */
static inline void keep_house(struct vcpu *vcpu, const struct block *block, uint64_t gva)
{
	if (vcpu->ending)
		follow_ending(vcpu, gva);
	vcpu->ending = block->ending;
	vcpu->after_ending_gva = gva + block->size;
	if (atomic_load_explicit(&shared->holds[vcpu->index].wanted, memory_order_relaxed) ||
	    (vcpu->blocks_to_look && !--vcpu->blocks_to_look))
		look(vcpu, gva, TCG_HOLD_LOOK);
	plugin_check_code();
}

static inline void take_turn(struct vcpu *vcpu, uint64_t ticks, uint64_t turn_ticks)
{
	if (shared->vcpu_count > 1 && (vcpu->turn_ticks += ticks) >= turn_ticks) {
		vcpu->turn_ticks = 0;
		budget_yield();
	}
}

/* Without the model's times, each instruction takes one unit of QEMU's. */
static void on_plain_block(unsigned index, void *data)
{
	struct block *block = data;
	struct vcpu *vcpu = vcpus[index] ?: adopt(index, CPU_OF_CALLER(), block);
	uint64_t ticks = (block->count * TICKS_PER_NS) << shared->shift;

	vcpu->gva = cpu_block_gva(block->gva, cpu_ip(vcpu->cpu));
	keep_house(vcpu, block, vcpu->gva);
	guest_clock.ticks += ticks;
	take_turn(vcpu, ticks, PLAIN_TURN_TICKS);
}

/* A boot spins for a tenth of a second at a time, and QEMU is slow at each PAUSE. */
static void on_plain_pause(unsigned index, void *data)
{
	on_plain_block(index, data);
	clock_advance(vcpus[index]->budget, CLOCK_TURN_TICKS, 0);
}

/* For exact counts of instructions, which need only their call paths from here. */
static void on_counted_block(unsigned index, void *data)
{
	struct block *block = data;
	struct vcpu *vcpu = vcpus[index] ?: adopt(index, CPU_OF_CALLER(), block);

	on_plain_block(index, block);
	enter_function(vcpu, block);
	vcpu->core->counts[MODEL_INSTRUCTIONS] += block->count;
	vcpu->next = block->ops + 1;
	account(vcpu, &(struct step){ block->ops, vcpu->gva, 0, 0 });
}

/* Returns whether the last block's branch was mispredicted. */
static inline bool leave_block(struct vcpu *vcpu, uint64_t gva, bool interrupted)
{
	struct block *block = vcpu->block;
	const struct op *last;

	if (!block || vcpu->next != vcpu->end)
		return false;
	last = vcpu->end - 1;
	if (!op_is_branch(last) || !core_branch(vcpu->core, &block->branch, last->kind,
						vcpu->gva + block->size, interrupted ? 0 : gva))
		return false;
	account(vcpu, &(struct step){ last, gva, 0, block->size - last->offset });
	return true;
}

static inline void fetch(struct vcpu *vcpu, const struct block *block)
{
	uint64_t gva = vcpu->gva;

	do {
		struct location at = memory_locate(&vcpu->memory, gva);

		if (at.page)
			core_fetch(vcpu->core, at);
		gva = align_down(gva, LINE_SIZE) + LINE_SIZE;
	} while (gva - vcpu->gva < block->size);
}

/* QEMU runs a block for each element. The model takes up to a page's worth at the first. */
__attribute__((noinline)) static void repeat(struct vcpu *vcpu, const struct op *op)
{
	uint64_t from = cpu_register(vcpu->cpu, GPR_SI), to = cpu_register(vcpu->cpu, GPR_DI);
	uint64_t size = MIN(cpu_register(vcpu->cpu, GPR_CX), TCG_PAGE_SIZE) * op->element_size;
	bool copies = op->kind == OP_REPEAT_COPY;
	struct location source = { 0 }, target = memory_locate(&vcpu->memory, to);

	if (op->kind == OP_REPEAT_OTHER) {
		core_stall(vcpu->core, TICKS(3));
		return;
	}
	size = MIN(size, TCG_PAGE_SIZE - to % TCG_PAGE_SIZE);
	if (copies) {
		size = MIN(size, TCG_PAGE_SIZE - from % TCG_PAGE_SIZE);
		source = memory_locate(&vcpu->memory, from);
	}
	if (!target.page || (copies && !source.page))
		return;
	for (uint64_t done = 0; done < size; done += LINE_SIZE) {
		if (copies) {
			core_stream(vcpu->core, (struct location){ source.gpa + done, source.page },
				    false);
			account(vcpu, &(struct step){ op, vcpu->gva, from + done, 0 });
		}
		core_stream(vcpu->core, (struct location){ target.gpa + done, target.page }, true);
		account(vcpu, &(struct step){ op, vcpu->gva, to + done, 0 });
	}
	vcpu->repeats_left = MAX(size / op->element_size, 1) - 1;
}

static inline bool goes_on_repeating(const struct vcpu *vcpu, uint64_t gva)
{
	return vcpu->block && op_repeats(vcpu->end - 1) && vcpu->gva + vcpu->end[-1].offset == gva;
}

static inline void keep_time(struct vcpu *vcpu, int64_t instructions)
{
	uint64_t ticks = vcpu->core->retired - vcpu->clocked;

	vcpu->clocked = vcpu->core->retired;
	clock_advance(vcpu->budget, ticks, instructions);
	take_turn(vcpu, ticks, CLOCK_TURN_TICKS);
}

static void on_block(unsigned index, void *data)
{
	struct block *block = data;
	struct vcpu *vcpu = vcpus[index] ?: adopt(index, CPU_OF_CALLER(), block);
	uint64_t gva = cpu_block_gva(block->gva, cpu_ip(vcpu->cpu));
	bool takes_interrupts = cpu_takes_interrupts(vcpu->cpu);
	bool interrupted = vcpu->took_interrupts && !takes_interrupts;
	bool repeats = goes_on_repeating(vcpu, gva);
	int64_t given_back = vcpu->end - vcpu->next; /* by QEMU, since they did not run */
	bool mispredicted = leave_block(vcpu, gva, interrupted);

	/* Most blocks are not in the host's caches, and a miss on each is a tenth of our time. */
	__builtin_prefetch(block->successor);
	__builtin_prefetch((const char *)block->successor + LINE_SIZE);
	(vcpu->block ?: block)->successor = block;
	keep_house(vcpu, block, gva);
	vcpu->took_interrupts = takes_interrupts && !block->masks;
	vcpu->block = block;
	vcpu->gva = gva;
	vcpu->next = block->ops;
	vcpu->end = block->ops + block->count;
	vcpu->accessing = NULL;
	vcpu->repeats_left = 0;
	enter_function(vcpu, block);
	if (mispredicted)
		core_recover(vcpu->core);
	if (interrupted)
		core_stall(vcpu->core, TICKS(INTERRUPT_CYCLES));
	fetch(vcpu, block);
	if (repeats)
		vcpu->next++;
	else if (!(block->ops->flags & OP_ACCESSES))
		run(vcpu, block->ops, 0);
	if (op_repeats(block->ops))
		repeat(vcpu, block->ops);
	/* QEMU ends the turn at a PAUSE, and the others have yet to use this time. */
	if (vcpu->end[-1].kind == OP_PAUSE && guest_clock.awake > 1)
		core_stall(vcpu->core, CLOCK_TURN_TICKS - MIN(vcpu->turn_ticks, CLOCK_TURN_TICKS));
	if (shared->sums_stalls)
		core_sum_stalls(vcpu->core);
	account(vcpu, &(struct step){ block->ops, gva, 0, 0 });
	keep_time(vcpu, block->count - given_back);
}

static void on_repeat(unsigned index, void *data)
{
	struct vcpu *vcpu = vcpus[index];

	if (vcpu && vcpu->block == data && vcpu->repeats_left) {
		vcpu->repeats_left--;
		clock_advance(vcpu->budget, 0, 1);
	} else if (vcpu) {
		on_block(index, data);
	}
}

static void on_access(unsigned index, uint32_t access, uint64_t gva, void *data)
{
	struct vcpu *vcpu = vcpus[index];
	struct location at = memory_locate(&vcpu->memory, gva);
	bool store = qemu_plugin_mem_is_store(access);
	const struct op *op = data;
	uint64_t loaded;

	/* QEMU leaves a block at an access to a device, and runs that instruction by itself. */
	if (!at.page)
		core_stall(vcpu->core, TICKS(DEVICE_CYCLES));
	if (op != vcpu->accessing && (op < vcpu->next || op >= vcpu->end))
		return;
	while (vcpu->next < op)
		run(vcpu, vcpu->next, 0);
	loaded = at.page ? core_access(vcpu->core, op, at, store) : 0;
	if (op != vcpu->accessing)
		run(vcpu, op, loaded);
	if (store)
		core_forward(vcpu->core, at.gpa);
	vcpu->accessing = op;
	account(vcpu, &(struct step){ op, vcpu->gva + op->offset, gva, 0 });
}

static void on_halt(unsigned index, void *size)
{
	clock_halt(index, vcpus[index]->gva + (uintptr_t)size);
}

static enum ending ending_of(const struct qemu_plugin_insn *insn)
{
	uint8_t code[INSN_ROOM];
	size_t size = qemu_insn_code(insn, code);

	return opcode_is_halt(code, size)    ? ENDS_IN_HALT :
	       opcode_reads_time(code, size) ? ENDS_IN_RDTSC :
	       opcode_sets_root(code, size)  ? ENDS_IN_NEW_ROOT :
					       ENDS_PLAINLY;
}

static void decode(struct block *block, struct qemu_plugin_tb *translated)
{
	for (size_t i = 0; i < block->count; i++) {
		struct qemu_plugin_insn *insn = qemu_plugin_tb_get_insn(translated, i);
		struct op *op = &block->ops[i];
		uint8_t code[INSN_ROOM];

		*op = op_decode(decoder, code, qemu_insn_code(insn, code));
		op->offset = (uint16_t)(qemu_plugin_insn_vaddr(insn) - block->gva);
		block->masks |= op->flags & OP_MASKS;
		if ((op->flags & OP_REMAPS) && !block->ending)
			block->ending = ENDS_IN_FLUSH;
		if (op->flags & OP_ACCESSES)
			qemu_after_access(insn, on_access, op);
	}
	op_schedule(block->ops, block->count);
}

/* QEMU may list an instruction that it has taken back out of a block, at the end of a page. */
static size_t length_of(const struct qemu_plugin_tb *block)
{
	size_t count = qemu_plugin_tb_n_insns(block);
	const struct qemu_plugin_insn *last = qemu_last_insn(block);
	uint64_t offset = qemu_plugin_insn_vaddr(last) % TCG_PAGE_SIZE;
	uint8_t code[INSN_ROOM];

	return count - (count > 1 && offset + INSN_ROOM > TCG_PAGE_SIZE &&
			!op_is_whole(decoder, code, qemu_insn_code(last, code)));
}

static typeof(on_block) *handler_of(const struct block *block, const struct qemu_plugin_insn *last)
{
	uint8_t code[INSN_ROOM];

	if (shared->uses[TCG_COUNTERS])
		return shared->wants_model ? on_counted_block : on_plain_block;
	if (shared->wants_model)
		return op_repeats(block->ops) ? on_repeat : on_block;
	return opcode_is_pause(code, qemu_insn_code(last, code)) ? on_plain_pause : on_plain_block;
}

void model_instrument(struct qemu_plugin_tb *translated)
{
	bool is_timed = shared->wants_model && !shared->uses[TCG_COUNTERS];
	size_t count = (decoder = decoder ?: op_decoder_new()) ? length_of(translated) : 1;
	struct qemu_plugin_insn *last = qemu_plugin_tb_get_insn(translated, count - 1);
	struct block *block =
		calloc(1, sizeof(*block) + (is_timed ? count : 1) * sizeof(struct op));

	if (!block || !decoder)
		errx(1, "no memory for the model");
	block->older = newest;
	block->gva = qemu_block_gva(translated);
	block->size =
		(uint16_t)(qemu_plugin_insn_vaddr(last) + qemu_plugin_insn_size(last) - block->gva);
	block->count = (uint16_t)count;
	block->ending = (uint8_t)ending_of(last);
	newest = block;
	if (block->ending == ENDS_IN_HALT)
		qemu_before_insn(last, on_halt, (void *)(uintptr_t)block->size);
	if (is_timed)
		decode(block, translated);
	qemu_before_block(translated, handler_of(block, last), block);
}

void model_forget_code(void)
{
	for (unsigned i = 0; i < TCG_MAX_VCPUS; i++) {
		if (vcpus[i]) {
			vcpus[i]->block = NULL;
			vcpus[i]->next = vcpus[i]->end = vcpus[i]->accessing = NULL;
			memory_forget(&vcpus[i]->memory, true);
		}
	}
	for (struct block *older; newest; newest = older) {
		older = newest->older;
		free(newest);
	}
}
