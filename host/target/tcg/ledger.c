#include "host/target/tcg/ledger.h"

#include "base/text.h"
#include "host/model/random.h"
#include "host/target/tcg/count.h"
#include "host/target/tcg/keys.h"
#include "x86/rewind.h"

#define FIRST_WITNESS_SHARE 64 /* of the period, up to which no second one is taken */

/* A mark follows its flush within this, and the samples of the next flush must come after it. */
#define MARK_ROOM_NS 100

/* Our side of one meter's sum in a cell. */
struct account {
	uint64_t flushed, flushed_instructions;
	uint64_t count, instructions; /* that this flush has yet to give out */
	uint32_t overflows;	      /* that are to share them */
};

/* The stacks that cells can borrow; see tcg_stack_key(). */
struct stacks {
	struct packed_sample *witness;
	GPtrArray *overflows;
	guint lent;
};

/* What is to become a sample. */
struct share {
	struct guest_time time;
	uint32_t cell, meter;
	const struct packed_sample *stack; /* or NULL */
};

struct ledger {
	struct sampler *sampler;
	struct tcg_shared *shared;
	GPtrArray *notes;
	struct keys *keys;
	struct qemu_count *count; /* or NULL */
	uint32_t events[TCG_MAX_METERS];
	GArray *accounts;
	GHashTable *stacks;
	GArray *shares; /* between flushes, those of the overflows */
	struct guest_time flushed;
	uint64_t random;
};

static void add_meter(struct ledger *ledger, unsigned number, enum model_count count,
		      uint64_t period)
{
	struct tcg_shared *shared = ledger->shared;
	unsigned meter = 0;

	while (meter < shared->meter_count && shared->meters[meter].count != count)
		meter++;
	shared->meter_count += meter == shared->meter_count;
	shared->meters[meter].count = count;
	shared->meters[meter].period = MIN(shared->meters[meter].period ?: period, period);
	shared->sums_stalls |= count == MODEL_BACKEND_STALLS;
	ledger->events[meter] |= 1U << number;
}

static void free_stacks(void *pointer)
{
	struct stacks *stacks = pointer;

	g_free(stacks->witness);
	g_ptr_array_unref(stacks->overflows);
	g_free(stacks);
}

struct ledger *ledger_new(const struct target_config *config, struct tcg_shared *shared)
{
	struct ledger *ledger = g_new0(struct ledger, 1);

	ledger->sampler = config->sampler;
	ledger->shared = shared;
	ledger->notes = config->notes;
	ledger->random = shared->seed;
	ledger->keys = keys_new(config, shared);
	ledger->count = shared->counts_each_instruction ? qemu_count_new(shared) : NULL;
	ledger->accounts = g_array_new(false, true, sizeof(struct account));
	ledger->stacks = g_hash_table_new_full(NULL, NULL, NULL, free_stacks);
	ledger->shares = g_array_new(false, false, sizeof(struct share));
	for (unsigned i = 0; i < config->events->count; i++) {
		const struct event *event = &config->events->events[i];

		if (event->model_period)
			add_meter(ledger, i, event->model_count, event->model_period);
	}
	return ledger;
}

void ledger_free(struct ledger *ledger)
{
	if (ledger->shared->is_out_of_counters)
		text_add(ledger->notes, "the guest ran more distinct code than there are counters, "
					"so in the last of it only whole functions are exact\n"
					"Profile a shorter run.");
	keys_free(ledger->keys);
	g_clear_pointer(&ledger->count, qemu_count_free);
	g_array_unref(ledger->accounts);
	g_hash_table_unref(ledger->stacks);
	g_array_unref(ledger->shares);
	g_free(ledger);
}

static struct account *account_of(const struct ledger *ledger, uint32_t cell, unsigned meter)
{
	guint index = cell * ledger->shared->meter_count + meter;

	if (index >= ledger->accounts->len)
		g_array_set_size(ledger->accounts, index + 1);
	return &g_array_index(ledger->accounts, struct account, index);
}

static struct stacks *stacks_of(const struct ledger *ledger, uint32_t cell, unsigned meter)
{
	void *key = GSIZE_TO_POINTER(
		keys_stack_key(ledger->keys, tcg_cell(ledger->shared, cell)->key, meter));
	struct stacks *stacks = g_hash_table_lookup(ledger->stacks, key);

	if (!stacks) {
		stacks = g_new0(struct stacks, 1);
		stacks->overflows = g_ptr_array_new_with_free_func(g_free);
		g_hash_table_insert(ledger->stacks, key, stacks);
	}
	return stacks;
}

static void add_data_address(struct sampler *sampler, uint64_t gva, struct values *fields)
{
	const struct code *core = sampler_codemap(sampler)->core;
	const struct symbol *symbol =
		core && code_covers(core, gva) ?
			symtab_data_at(core->symtab, gva - core->region.bias) :
			NULL;
	g_autofree char *name = NULL;

	if (symbol)
		name = g_strdup_printf("%s+0x%" G_GINT64_MODIFIER "x",
				       symtab_name(core->symtab, symbol),
				       gva - core->region.bias - symbol->address);
	values_add(fields, (struct value){ "addr", VALUE_ADDRESS, gva, name });
}

static struct packed_sample *capture(struct ledger *ledger, unsigned vcpu, struct tcg_hold *hold)
{
	struct vcpu_stop stop = { vcpu, .regs = hold->regs };
	struct sample sample;
	struct paging paging;

	if (hold->last_size && hold->paged) {
		paging_enter(&paging, sampler_ram(ledger->sampler), &stop.regs);
		rewind_insn(&paging, hold->last_gva, hold->last_size, &stop.regs);
	}
	sample_init(&sample, SAMPLE_KERNEL);
	if (ledger->shared->meters[hold->meter].count >= MODEL_FIRST_DATA_COUNT)
		add_data_address(ledger->sampler, hold->data_gva, &sample.fields);
	sample_capture(&sample, sampler_enter(ledger->sampler, &stop),
		       &(struct capture){ CAPTURE_STACK, .gva = hold->last_gva });
	return sample_pack(&sample);
}

/*
 * Reservoir sampling: if the next witness replaces this one at @count divided by a uniform
 * number, the last one is as likely to be of one part of the cell's count as of any other.
 */
static uint64_t draw_next_witness(struct ledger *ledger, uint64_t count)
{
	const uint64_t steps = 1 << 16;

	return count * steps / (random_next(&ledger->random) % steps + 1);
}

static void take_stack(struct ledger *ledger, unsigned vcpu, struct tcg_hold *hold)
{
	struct tcg_sum *sum = &tcg_cell(ledger->shared, hold->cell)->sums[hold->meter];
	struct stacks *stacks = stacks_of(ledger, hold->cell, hold->meter);
	struct packed_sample *taken = capture(ledger, vcpu, hold);

	if (hold->reason == TCG_HOLD_OVERFLOW) {
		g_ptr_array_add(stacks->overflows, taken);
		g_array_append_vals(ledger->shares,
				    &(struct share){ sampler_now(ledger->sampler), hold->cell,
						     hold->meter, .stack = taken },
				    1);
		account_of(ledger, hold->cell, hold->meter)->overflows++;
		sum->witnessed = UINT64_MAX;
	} else {
		g_free(stacks->witness);
		stacks->witness = taken;
		sum->witnessed =
			MAX(draw_next_witness(ledger, sum->count),
			    ledger->shared->meters[hold->meter].period / FIRST_WITNESS_SHARE);
	}
	hold->task.has_moved = keys_task_has_moved(ledger->keys, vcpu);
}

/* The plugin then drops its cells, and takes new witnesses. */
static void restart(struct ledger *ledger)
{
	ledger_flush(ledger);
	ledger->shared->cell_count = 0;
	g_array_set_size(ledger->accounts, 0);
	g_hash_table_remove_all(ledger->stacks);
}

void ledger_serve(struct ledger *ledger, unsigned vcpu, struct tcg_hold *hold)
{
	if (hold->reason == TCG_HOLD_UNNAMED)
		keys_name_function(ledger->keys, vcpu, hold);
	else if (hold->reason == TCG_HOLD_TASK)
		keys_name_task(ledger->keys, vcpu, hold);
	else if (hold->reason == TCG_HOLD_RESTART)
		restart(ledger);
	else
		take_stack(ledger, vcpu, hold);
}

static const struct packed_sample *borrow(struct stacks *stacks)
{
	const GPtrArray *overflows = stacks->overflows;

	return overflows->len ? overflows->pdata[stacks->lent++ % overflows->len] : stacks->witness;
}

/* Gives it a share of its own if it has counted something and has no overflow. */
static void read_sum(struct ledger *ledger, uint32_t number, unsigned meter, struct guest_time now)
{
	const volatile struct tcg_cell *cell = tcg_cell(ledger->shared, number);
	struct account *account = account_of(ledger, number, meter);
	uint64_t instructions = cell->instructions;
	uint64_t count = ledger->shared->meters[meter].count == MODEL_INSTRUCTIONS ?
				 instructions :
				 cell->sums[meter].count;

	if (count == account->flushed)
		return;
	account->count = count - account->flushed;
	account->instructions = instructions - account->flushed_instructions;
	account->flushed = count;
	account->flushed_instructions = instructions;
	if (account->overflows)
		return;
	account->overflows = 1;
	g_array_append_vals(
		ledger->shares,
		&(struct share){
			{ MIN(MAX(cell->time_ns, ledger->flushed.ns + MARK_ROOM_NS), now.ns) },
			number,
			meter,
			.stack = borrow(stacks_of(ledger, number, meter)) },
		1);
}

static bool is_in(const struct sample_place *place, struct frame frame)
{
	const struct function *function = &place->function;

	return frame.object == place->frame.object &&
	       (!function->end ||
		(frame.address >= function->low && frame.address < function->end));
}

/* The callers are those of the share's stack. All that @key says is known for certain. */
static void make_sample(const struct ledger *ledger, const struct share *share, union tcg_key key,
			struct sample *sample)
{
	const struct sample_place *place = keys_place(ledger->keys, key.function);
	const struct task *task = keys_task(ledger->keys, key);
	const struct packed_sample *stack = share->stack;
	bool has_leaf = stack && stack->depth && is_in(place, stack->frames[0]);

	if (stack && stack->row.state == place->state)
		sample_unpack(sample, stack);
	else
		sample_init(sample, place->state);
	if (place->state == SAMPLE_KERNEL || place->state == SAMPLE_USER)
		sample->stack.depth = MAX(sample->stack.depth, 1);
	sample->stack.frames[0] = has_leaf ? stack->frames[0] : place->frame;
	sample->time = share->time;
	sample->has_task = task;
	sample->task = task ? *task : (struct task){ 0 };
	sample->row.context = MIN(key.context, CONTEXT_NMI);
	sample->row.flags &= ~SAMPLE_IRQS_OFF;
	sample->row.flags |= key.irqs_off && place->state == SAMPLE_KERNEL ? SAMPLE_IRQS_OFF : 0;
}

static void give(struct ledger *ledger, const struct share *share, uint64_t count,
		 uint64_t instructions)
{
	union tcg_key key = tcg_cell(ledger->shared, share->cell)->key;
	unsigned vcpu = MIN(key.vcpu, sampler_config(ledger->sampler)->vcpus - 1);
	struct sample sample;

	make_sample(ledger, share, key, &sample);
	for (uint64_t weight = count; count; count -= weight) {
		if (ledger->count)
			instructions = weight = qemu_count_take(ledger->count, key.function, count,
								&sample.stack.frames[0].address);
		sample.row.instructions = instructions;
		sample_emit(&sample, sampler_vcpu(ledger->sampler, vcpu), NULL,
			    ledger->events[share->meter], weight);
	}
}

static void give_share(struct ledger *ledger, const struct share *share)
{
	struct account *account = account_of(ledger, share->cell, share->meter);
	uint64_t count = account->count / account->overflows;
	uint64_t instructions = count ? account->instructions / account->overflows : 0;

	account->overflows--;
	account->count -= count;
	account->instructions -= instructions;
	give(ledger, share, count, instructions);
}

static int compare_times(const void *left, const void *right)
{
	const struct share *a = left, *b = right;

	return (a->time.ns > b->time.ns) - (a->time.ns < b->time.ns);
}

/* What the vCPUs count from here to the restart borrows the stacks that there are. */
void ledger_flush(struct ledger *ledger)
{
	uint32_t cells = MIN(ledger->shared->cell_count, TCG_MAX_CELLS);
	struct guest_time now = sampler_now(ledger->sampler);

	for (uint32_t cell = 0; cell < cells; cell++)
		for (unsigned meter = 0; meter < ledger->shared->meter_count; meter++)
			read_sum(ledger, cell, meter, now);
	if (ledger->count)
		qemu_count_read(ledger->count);
	g_array_sort(ledger->shares, compare_times);
	for (guint i = 0; i < ledger->shares->len; i++)
		give_share(ledger, &g_array_index(ledger->shares, struct share, i));
	g_array_set_size(ledger->shares, 0);
	ledger->flushed = now;
	ledger->shared->wants_restart = true;
}
