/*
 * The model's mode: feeds host/model with what each vCPU runs. The registers are known only at the
 * start of a block and at an access to memory. So at each of those points, the model runs ahead
 * through all instructions up to the next one.
 *
 * Each block gets one of three kinds of callback. A plain block only advances the clock, as during
 * a boot, before the host asks for the model. A counted block also counts its instructions, for
 * 'tcg-instructions'. Any other goes through the model.
 */
#include <err.h>

#include "host/helpers/plugin/count.h"
#include "host/helpers/plugin/round_robin.h"
#include "host/helpers/plugin/turns.h"

#define BLOCKS_PER_STOP 20000 /* while the host wants to go on seeing the vCPU */
#define ELEMENTS_PER_BLOCK 4  /* so many elements of a rep cost the host one block */
#define PLAIN_TURN_TICKS (20 * LONG_TURN_TICKS)

/* The APIC's interrupt command register, in memory and as an MSR. */
#define ICR_GPA 0xfee00300
#define ICR_HIGH_GPA 0xfee00310
#define ICR_MSR 0x830

static struct vcpu *vcpus[TCG_MAX_VCPUS];
static struct block *newest;
static struct pool pool;
static struct uncore *uncore;
static struct sharing *sharing; /* NULL unless an event needs it */
static struct op_decoder *decoder;

static void stop_for_host(struct vcpu *vcpu, uint64_t gva, enum tcg_stop_reason reason)
{
	struct tcg_stop *stop = plugin_prepare_stop(vcpu->index, reason, gva);

	stop->wanted = false;
	clock_publish();
	vcpu->blocks_to_stop = plugin_stop(stop) && stop->order != TIMER_STOP ? BLOCKS_PER_STOP : 0;
}

static void build_machine(void)
{
	pool = (struct pool){ shared->seed, g_ptr_array_new() };
	turns.schedule = schedule_new(shared->vcpu_count, &pool);
	uncore = uncore_new(turns.schedule, memory_open(), &pool);
	for (unsigned i = 0; i < shared->event_count; i++)
		if (shared->events[i].count == MODEL_LINE_TRANSFERS)
			sharing = sharing_new(shared->vcpu_count, &pool);
}

/* At a vCPU's first block. */
static struct vcpu *adopt(unsigned index, struct cpu *cpu, const struct block *block)
{
	struct vcpu *vcpu = vcpus[index] = g_new0(struct vcpu, 1);

	if (shared->is_trial)
		shared->found.icount = icount_find(cpu, block->count);
	if (!index && shared->found.icount && (shared->is_trial || shared->vcpu_count > 1))
		shared->found.can_yield = round_robin_find(shared->vcpu_count, icount_of(cpu));
	plugin_adopt(index, cpu);
	if (shared->vcpu_count > 1 && !shared->found.can_yield)
		errx(1, "its vCPUs cannot be made to take turns");
	if (!index)
		build_machine();
	vcpu->core = core_new(uncore, index, &pool);
	vcpu->cpu = cpu;
	vcpu->memory.cpu = cpu;
	vcpu->icount = icount_of(cpu);
	vcpu->index = index;
	counters_adopt(vcpu);
	memory_forget(&vcpu->memory, true);
	stop_for_host(vcpu, block->gva, TCG_STOP_FIRST);
	return vcpu;
}

/* The time that it has spun belongs to the block with its PAUSE. */
__attribute__((noinline)) static struct vcpu *begin_turn(unsigned index, struct cpu *cpu,
							 const struct block *block,
							 uint64_t long_turn)
{
	struct vcpu *vcpu = vcpus[index] ?: adopt(index, cpu, block);
	uint64_t spun = turns_begin(vcpu, long_turn);

	if (spun) {
		core_stall(vcpu->core, spun);
		counters_add_unseen(vcpu);
		clock_advance(vcpu->icount, turns_retire(vcpu), 0);
	}
	return vcpu;
}

/* Only for a function that translated code calls directly, since it may read CPU_OF_CALLER(). */
__attribute__((always_inline)) static inline struct vcpu *vcpu_at(unsigned given,
								  const struct block *block,
								  uint64_t long_turn)
{
	unsigned index = qemu_running_vcpu(given);

	if (__builtin_expect(turns.vcpu && turns.vcpu == vcpus[index], true))
		return turns.vcpu;
	return begin_turn(index, CPU_OF_CALLER(), block, long_turn);
}

/* Only the kernel writes CR3, and it has the address of its per-CPU data in GS then. */
static void load_root(struct vcpu *vcpu, bool has_ended)
{
	const struct regs *regs = memory_registers(&vcpu->memory);

	if (gva_is_kernel(regs->gs_base))
		shared->stops[vcpu->index].kernel_gs_base = regs->gs_base;
	if (has_ended)
		tlb_load_root(&vcpu->core->caches.tlb, align_down(regs->cr3, TCG_PAGE_SIZE));
	vcpu->cr4 = regs->cr4;
}

/* Linux flushes its global pages by switching them off and on again. */
static void flush(struct vcpu *vcpu, bool has_ended)
{
	struct tlb *tlb = &vcpu->core->caches.tlb;
	uint64_t before = vcpu->cr4, gva;

	if (has_ended && vcpu->end[-1].kind == OP_FLUSH_PAGE) {
		if (block_find_operand(vcpu, vcpu->end - 1, vcpu->end, 0, &gva))
			tlb_flush_page(tlb, gva);
		return;
	}
	vcpu->cr4 = memory_registers(&vcpu->memory)->cr4;
	if ((before ^ vcpu->cr4) & X86_CR4_PGE)
		tlb_flush_all(tlb);
}

/* Does what the last block's ending has left to do, now that the vCPU is at @gva. */
__attribute__((noinline)) static void follow_ending(struct vcpu *vcpu, uint64_t gva)
{
	bool has_ended = vcpu->block && vcpu->begun == vcpu->block->count;

	switch (vcpu->ending) {
	case ENDS_IN_RDTSC:
		/* After a fault earlier in the block, the registers hold something else. */
		if (gva != vcpu->after_ending_gva)
			break;
		if (model_clock.was_idle)
			counters_before_sleep(vcpu, clock_counter_ns(vcpu->cpu));
		clock_follow(vcpu->index, vcpu->cpu, vcpu->icount);
		break;
	case ENDS_IN_HALT:
		shared->stops[vcpu->index].halted = false;
		break;
	case ENDS_IN_WRMSR:
		if ((uint32_t)cpu_register(vcpu->cpu, GPR_CX) != ICR_MSR)
			break;
		vcpu->icr = (struct icr){ (uint32_t)cpu_register(vcpu->cpu, GPR_AX),
					  (uint32_t)cpu_register(vcpu->cpu, GPR_DX) };
		__attribute__((fallthrough));
	case ENDS_IN_IPI:
		turns_send_ipi(vcpu);
		break;
	default:
		memory_forget(&vcpu->memory, vcpu->ending == ENDS_IN_FLUSH);
		(vcpu->ending == ENDS_IN_FLUSH ? flush : load_root)(vcpu, has_ended);
	}
}

/* What every block does, with the model or without. */
static inline void begin_block(struct vcpu *vcpu, const struct block *block, uint64_t gva)
{
	if (vcpu->ending)
		follow_ending(vcpu, gva);
	vcpu->ending = block->ending;
	vcpu->after_ending_gva = gva + block->size;
	if (atomic_load_explicit(&shared->stops[vcpu->index].wanted, memory_order_relaxed) ||
	    (vcpu->blocks_to_stop && !--vcpu->blocks_to_stop))
		stop_for_host(vcpu, gva, TCG_STOP_REQUESTED);
	plugin_check_code();
}

/* Without the model's times, each instruction takes one unit of QEMU's. */
static inline void keep_plain_time(struct vcpu *vcpu, const struct block *block)
{
	uint64_t ticks = (block->count * TICKS_PER_NS) << shared->shift;
	uint64_t passed = turns_work(vcpu, ticks);

	if (passed == ticks)
		model_clock.ticks += ticks;
	else
		clock_advance(vcpu->icount, passed, block->count);
}

static void on_plain_block(unsigned given, void *data)
{
	struct block *block = data;
	struct vcpu *vcpu = vcpu_at(given, block, PLAIN_TURN_TICKS);

	vcpu->gva = cpu_block_gva(block->gva, cpu_ip(vcpu->cpu));
	begin_block(vcpu, block, vcpu->gva);
	keep_plain_time(vcpu, block);
	if (block->pauses && !shared->counts_each_instruction)
		turns_back_off(vcpu);
	turns_check(vcpu);
}

static inline bool goes_on_repeating(const struct vcpu *vcpu, uint64_t gva)
{
	return vcpu->block && op_repeats(vcpu->end - 1) && vcpu->gva + vcpu->end[-1].offset == gva;
}

__attribute__((always_inline)) static inline void enter_block(struct vcpu *vcpu,
							      struct block *block, uint64_t gva,
							      bool takes_interrupts)
{
	/* Most blocks are not in the host's caches, and a miss on each is a tenth of our time. */
	__builtin_prefetch(block->successor);
	__builtin_prefetch((const char *)block->successor + LINE_SIZE);
	__builtin_prefetch((const char *)block->successor + 2 * (size_t)LINE_SIZE);
	(vcpu->block ?: block)->successor = block;
	begin_block(vcpu, block, gva);
	vcpu->block = block;
	vcpu->gva = gva;
	vcpu->begun = block->certain;
	vcpu->next = block->ops;
	vcpu->end = block->ops + block->count;
	if (__builtin_expect(!block->head.function, false))
		block_divide(block, vcpu);
	counters_enter(vcpu, takes_interrupts);
}

/* The core does not run here. Its count of instructions only decides when a stack is taken. */
static void on_counted_block(unsigned given, void *data)
{
	struct block *block = data;
	struct vcpu *vcpu = vcpu_at(given, block, PLAIN_TURN_TICKS);
	uint64_t gva = cpu_block_gva(block->gva, cpu_ip(vcpu->cpu));
	bool repeats = goes_on_repeating(vcpu, gva);

	/* A rep takes the time of one instruction, as it counts as one. */
	if (repeats)
		clock_advance(vcpu->icount, 0, 1);
	if (repeats && vcpu->block == block)
		return;
	count_leave(vcpu, gva);
	enter_block(vcpu, block, gva, cpu_takes_interrupts(vcpu->cpu));
	if (repeats)
		return;
	keep_plain_time(vcpu, block);
	while (vcpu->next < vcpu->end) {
		const struct op *first = vcpu->next;

		counters_seek(vcpu, first);
		vcpu->next = block->ops + vcpu->segment->end;
		vcpu->core->counts[MODEL_INSTRUCTIONS] += (uint64_t)(vcpu->next - first);
		counters_add(vcpu, &(struct step){ first, gva, 0, 0 });
	}
}

/* Fetches the cache lines of the segment that begins at @op. */
__attribute__((always_inline)) static inline void fetch(struct vcpu *vcpu, const struct op *op)
{
	struct location at = memory_locate(&vcpu->memory, vcpu->gva + op->offset);
	uint64_t start = vcpu->segment->cached_at ?: at.gpa;

	for (at.gpa = align_down(start, LINE_SIZE); at.page && at.gpa < start + vcpu->segment->size;
	     at.gpa += LINE_SIZE)
		core_fetch(vcpu->core, at);
}

static inline void watch(struct vcpu *vcpu, const struct op *op, struct location at, uint64_t size,
			 bool writes)
{
	if (__builtin_expect(sharing != NULL, false))
		caches_watch(&vcpu->core->caches, sharing, at,
			     (struct line_use){ vcpu->gva + op->offset,
						.size = (uint8_t)MIN(size, LINE_SIZE), writes,
						op->flags & OP_PREFETCHES });
}

/* Models the prefetch @op. The arguments and the result are those of block_find_operand(). */
static bool prefetch(struct vcpu *vcpu, const struct op *op, const struct op *now,
		     uint64_t loaded_gva)
{
	struct location at;
	uint64_t gva;

	if (!block_find_operand(vcpu, op, now, loaded_gva, &gva))
		return false;
	at = memory_locate(&vcpu->memory, gva);
	if (at.page) {
		core_prefetch(vcpu->core, op, at);
		watch(vcpu, op, at, 1, op->kind == OP_PREFETCH_TO_WRITE);
	}
	return true;
}

/* Models the prefetches whose addresses were unknown, now that the vCPU has run past them. */
__attribute__((noinline)) static void prefetch_late(struct vcpu *vcpu)
{
	for (const struct op *op = vcpu->late_prefetch; op < vcpu->next; op++)
		if (op->flags & OP_PREFETCHES)
			prefetch(vcpu, op, vcpu->next, 0);
	vcpu->late_prefetch = NULL;
}

static inline void run(struct vcpu *vcpu, const struct op *op, uint64_t loaded)
{
	vcpu->next = core_run(vcpu->core, op, vcpu->end, loaded);
	if (vcpu->next == vcpu->end)
		vcpu->core->counts[MODEL_BRANCHES] += op_is_branch(vcpu->end - 1);
}

/* Runs the model to the next access, and at least to @until. The registers are those of @last. */
__attribute__((noinline)) static void run_on(struct vcpu *vcpu, const struct step *last,
					     const struct op *until)
{
	while (vcpu->next < until ||
	       (vcpu->next < vcpu->end && !(vcpu->next->flags & OP_ACCESSES))) {
		const struct op *op = vcpu->next;

		counters_seek(vcpu, op);
		if (op->flags & OP_BOUNDARY)
			fetch(vcpu, op);
		if ((op->flags & OP_PREFETCHES) && !vcpu->late_prefetch &&
		    !prefetch(vcpu, op, last->first, last->data_gva))
			vcpu->late_prefetch = op;
		run(vcpu, op, 0);
		counters_add(vcpu, &(struct step){ op, last->gva, last->data_gva, 0 });
	}
}

static inline void end_step(struct vcpu *vcpu, const struct step *step)
{
	counters_add(vcpu, step);
	if (__builtin_expect(vcpu->next < vcpu->end && !(vcpu->next->flags & OP_ACCESSES), false))
		run_on(vcpu, step, NULL);
}

/* Returns whether the last block's branch was mispredicted. */
static inline bool leave_block(struct vcpu *vcpu, uint64_t gva, bool interrupted)
{
	struct block *block = vcpu->block;
	const struct op *last;

	count_leave(vcpu, gva);
	if (!block || vcpu->next != vcpu->end)
		return false;
	if (__builtin_expect(vcpu->late_prefetch != NULL, false))
		prefetch_late(vcpu);
	last = vcpu->end - 1;
	if (!op_is_branch(last) || !core_branch(vcpu->core, &block->branch, last->kind,
						vcpu->gva + block->size, interrupted ? 0 : gva))
		return false;
	counters_seek(vcpu, last);
	counters_add(vcpu, &(struct step){ last, gva, 0, block->size - last->offset });
	return true;
}

/* The rep @op goes over @size bytes from @start. This is the @line among them, if they have it. */
static void stream(struct vcpu *vcpu, const struct op *op, struct location start, uint64_t size,
		   uint64_t line, bool store)
{
	uint64_t offset = line ? line * LINE_SIZE - start.gpa % LINE_SIZE : 0;
	const struct location at = { start.gva + offset, start.gpa + offset, start.page };

	if (offset >= size)
		return;
	core_stream(vcpu->core, at, store);
	watch(vcpu, op, at, size - offset, store);
	counters_add(vcpu, &(struct step){ op, vcpu->gva, at.gva, 0 });
}

/* QEMU runs a rep's block once for each element. The model takes up to a page at the first. */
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
	for (uint64_t line = 0; line * LINE_SIZE < size + LINE_SIZE; line++) {
		if (copies)
			stream(vcpu, op, source, size, line, false);
		stream(vcpu, op, target, size, line, true);
	}
	vcpu->repeats_left = MAX(size / op->element_size, 1) - 1;
	counters_work_left -= vcpu->counter ? (int64_t)vcpu->repeats_left / ELEMENTS_PER_BLOCK : 0;
}

/* This and on_access() are most of a run. Left to GCC, calls within them add a tenth to it. */
__attribute__((flatten)) static void on_block(unsigned given, void *data)
{
	struct block *block = data;
	struct vcpu *vcpu = vcpu_at(given, block, LONG_TURN_TICKS);
	uint64_t gva = cpu_block_gva(block->gva, cpu_ip(vcpu->cpu));
	bool takes_interrupts = cpu_takes_interrupts(vcpu->cpu);
	bool interrupted = vcpu->took_interrupts && !takes_interrupts;
	bool repeats = goes_on_repeating(vcpu, gva);
	int64_t given_back = vcpu->end - vcpu->next; /* to icount, since they did not run */
	bool mispredicted = leave_block(vcpu, gva, interrupted);

	enter_block(vcpu, block, gva, takes_interrupts);
	vcpu->took_interrupts = takes_interrupts && !block->masks;
	vcpu->accessing = vcpu->late_prefetch = NULL;
	vcpu->repeats_left = 0;
	if (mispredicted)
		core_recover(vcpu->core);
	if (interrupted)
		core_stall(vcpu->core, TICKS(INTERRUPT_CYCLES) + turns_await_ipi(vcpu));
	fetch(vcpu, block->ops);
	if (repeats)
		vcpu->next++;
	else if (!(block->ops->flags & OP_STOPS))
		run(vcpu, block->ops, 0);
	if (op_repeats(block->ops))
		repeat(vcpu, block->ops);
	if (shared->sums_stalls)
		core_sum_stalls(vcpu->core);
	end_step(vcpu, &(struct step){ block->ops, gva, 0, 0 });
	clock_advance(vcpu->icount, turns_retire(vcpu), block->count - given_back);
	if (block->pauses)
		turns_spin(vcpu);
	turns_check(vcpu);
}

static void on_repeat(unsigned given, void *data)
{
	unsigned index = qemu_running_vcpu(given);
	struct vcpu *vcpu = vcpus[index];

	if (vcpu && vcpu->block == data && vcpu->repeats_left) {
		vcpu->repeats_left--;
		clock_advance(vcpu->icount, 0, 1);
	} else if (vcpu) {
		on_block(index, data);
	}
}

__attribute__((noinline)) static void access_device(struct vcpu *vcpu, const struct op *op,
						    uint64_t gpa, bool store)
{
	unsigned source = op->sources[0] - (unsigned)OP_REG_GENERAL;
	uint32_t value = source < GPR_COUNT ? (uint32_t)cpu_register(vcpu->cpu, source) : 0;

	core_stall(vcpu->core, TICKS(DEVICE_CYCLES));
	if (store && gpa == ICR_HIGH_GPA)
		vcpu->icr.destination = value >> 24;
	if (store && gpa == ICR_GPA) {
		vcpu->icr.command = value;
		vcpu->ending = ENDS_IN_IPI;
	}
}

__attribute__((flatten)) static void on_access(unsigned given, uint32_t access, uint64_t gva,
					       void *data)
{
	unsigned index = qemu_running_vcpu(given);
	struct vcpu *vcpu = vcpus[index];
	struct location at = memory_locate(&vcpu->memory, gva);
	bool store = qemu_plugin_mem_is_store(access);
	const struct op *op = data;
	const struct step step = { op, vcpu->gva + op->offset, gva, 0 };
	bool is_first = op != vcpu->accessing;
	uint64_t loaded = 0;

	/* QEMU leaves a block at an access to a device, and runs that instruction by itself. */
	if (!at.page)
		access_device(vcpu, op, at.gpa, store);
	if (is_first && (op < vcpu->next || op >= vcpu->end))
		return;
	if (__builtin_expect(is_first && vcpu->next < op, false))
		run_on(vcpu, &step, op);
	if (__builtin_expect(is_first && vcpu->late_prefetch, false))
		prefetch_late(vcpu);
	counters_seek(vcpu, op);
	if (__builtin_expect(is_first && (op->flags & OP_BOUNDARY), false))
		fetch(vcpu, op);
	if (at.page && store)
		core_store(vcpu->core, at);
	else if (at.page)
		loaded = core_load(vcpu->core, op, at);
	if (sharing && at.page)
		watch(vcpu, op, at, 1U << qemu_plugin_mem_size_shift(access),
		      store || op->kind == OP_UPDATE);
	if (is_first)
		run(vcpu, op, loaded);
	if (store)
		core_forward(vcpu->core, at.gpa);
	vcpu->accessing = op;
	end_step(vcpu, &step);
	if (__builtin_expect(vcpu->core->received > vcpu->clocked, false))
		turns_after_wait(vcpu);
}

static void on_halt(unsigned given, void *size)
{
	struct vcpu *vcpu = vcpus[qemu_running_vcpu(given)];

	turns_halt(vcpu, vcpu->gva + (uintptr_t)size);
}

static enum ending ending_of(const struct qemu_plugin_insn *insn)
{
	struct insn last = qemu_decode(insn);

	return last.kind == INSN_HALT	   ? ENDS_IN_HALT :
	       last.kind == INSN_READ_TIME ? ENDS_IN_RDTSC :
	       last.opcode == OPCODE_WRMSR ? ENDS_IN_WRMSR :
	       last.kind == INSN_SET_CR3   ? ENDS_IN_NEW_ROOT :
					     ENDS_PLAINLY;
}

static void decode_values(struct block *block, struct qemu_plugin_tb *translated)
{
	block->values = g_new(struct op_value, block->count);
	for (size_t i = 0; i < block->count; i++) {
		uint8_t code[INSN_ROOM];
		size_t size = qemu_insn_code(qemu_plugin_tb_get_insn(translated, i), code);

		block->values[i] = op_decode_value(decoder, code, size);
	}
}

/* Counting needs to know little, and a disassembler is slow. */
static struct op decode_for_counting(const uint8_t *code, size_t size)
{
	struct insn insn = insn_decode(code, size);

	return (struct op){ .kind = insn.kind == INSN_REPEAT  ? OP_REPEAT_OTHER :
				    insn.opcode == OPCODE_CLI ? OP_MASK_INTERRUPTS :
								OP_PLAIN };
}

static void decode(struct block *block, struct qemu_plugin_tb *translated)
{
	bool names_address = false;

	for (size_t i = 0; i < block->count; i++) {
		struct qemu_plugin_insn *insn = qemu_plugin_tb_get_insn(translated, i);
		struct op *op = &block->ops[i];
		uint8_t code[INSN_ROOM];
		size_t size = qemu_insn_code(insn, code);

		*op = shared->counts_each_instruction ? decode_for_counting(code, size) :
							op_decode(decoder, code, size);
		op->offset = (uint16_t)(qemu_plugin_insn_vaddr(insn) - block->gva);
		block->masks |= op->flags & OP_MASKS;
		names_address |= (op->flags & OP_PREFETCHES) || op->kind == OP_FLUSH_PAGE;
		if ((op->flags & OP_REMAPS) && !block->ending)
			block->ending = ENDS_IN_FLUSH;
		if (op->flags & OP_ACCESSES)
			qemu_after_access(insn, on_access, op);
	}
	op_schedule(block->ops, block->count);
	if (names_address)
		decode_values(block, translated);
	count_instrument(translated, block);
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

static qemu_callback *handler_of(const struct block *block, bool is_counted)
{
	if (!is_counted)
		return on_plain_block;
	if (shared->counts_each_instruction)
		return on_counted_block;
	return op_repeats(block->ops) ? on_repeat : on_block;
}

static void instrument(struct qemu_plugin_tb *translated)
{
	bool is_counted = shared->wants_model;
	struct qemu_plugin_insn *last;
	struct block *block;
	size_t count;

	if (!(decoder = decoder ?: op_decoder_new()))
		errx(1, "the disassembler does not start");
	count = length_of(translated);
	last = qemu_plugin_tb_get_insn(translated, count - 1);
	block = g_malloc0(sizeof(*block) + (is_counted ? count : 0) * sizeof(struct op));
	block->older = newest;
	block->gva = qemu_block_gva(translated);
	block->size =
		(uint16_t)(qemu_plugin_insn_vaddr(last) + qemu_plugin_insn_size(last) - block->gva);
	block->count = (uint16_t)count;
	block->ending = (uint8_t)ending_of(last);
	block->pauses = qemu_decode(last).kind == INSN_PAUSE;
	newest = block;
	if (block->ending == ENDS_IN_HALT)
		qemu_before_insn(last, on_halt, (void *)(uintptr_t)block->size);
	if (is_counted)
		decode(block, translated);
	qemu_before_block(translated, handler_of(block, is_counted), block);
}

/* A vCPU's last block is counted as if a rep at its end had ended. */
static void forget_block(struct vcpu *vcpu)
{
	if (vcpu->block)
		count_leave(vcpu, vcpu->gva + vcpu->block->size);
	vcpu->block = NULL;
	vcpu->counter = NULL;
	vcpu->next = vcpu->end = vcpu->accessing = NULL;
	memory_forget(&vcpu->memory, true);
}

static void forget_code(void)
{
	for (unsigned i = 0; i < TCG_MAX_VCPUS; i++)
		if (vcpus[i])
			forget_block(vcpus[i]);
	for (struct block *older; newest; newest = older) {
		older = newest->older;
		block_free(newest);
	}
}

static void enter_site(unsigned vcpu)
{
	clock_publish();
}

/* The guest's clock has stood still during the stop. */
static void leave_site(unsigned vcpu, uint64_t waited_ns)
{
}

const struct plugin_mode model_mode = { instrument, forget_code, enter_site, leave_site };
