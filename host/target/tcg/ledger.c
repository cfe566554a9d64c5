#include "host/target/tcg/ledger.h"

#include "host/base/clock.h"
#include "host/sample/capture.h"
#include "x86/insn.h"

/* For live views, and for a run that is killed. */
#define OVERFLOWS_PER_FLUSH 4096
#define FLUSH_INTERVAL_NS (500 * NS_PER_MS)

#define WITNESS_GROWTH 16
#define FIRST_WITNESS_SHARE 256 /* of the period, up to which no second one is taken */

/* Our side of a cell. */
struct account {
	uint64_t flushed; /* of its count */
	struct capture *witness;
	GPtrArray *overflows; /* since the last flush; NULL if there is none */
	uint64_t given;
};

struct entry {
	uint32_t cell;
	struct capture *capture; /* NULL for the cell's witness */
	uint64_t time_ns;
};

struct ledger {
	struct sampler *sampler;
	struct tcg_shared *shared;
	GPtrArray *notes;
	uint32_t events[TCG_MAX_METERS];
	GHashTable *functions; /* from struct function_key to a number */
	GArray *accounts;
	GArray *entries; /* in the order of time */
	unsigned overflows;
	uint64_t flushed_ns;
	bool is_out_of_cells;
};

struct function_key {
	uint64_t address;
	uint32_t object;
	uint32_t state;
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

static void clear_account(void *pointer)
{
	struct account *account = pointer;

	g_free(account->witness);
	g_clear_pointer(&account->overflows, g_ptr_array_unref);
}

struct ledger *ledger_new(const struct target_config *config, struct tcg_shared *shared)
{
	struct ledger *ledger = g_new0(struct ledger, 1);

	ledger->sampler = config->sampler;
	ledger->shared = shared;
	ledger->notes = config->notes;
	ledger->functions = g_hash_table_new_full(g_bytes_hash, g_bytes_equal,
						  (GDestroyNotify)g_bytes_unref, NULL);
	ledger->accounts = g_array_new(false, true, sizeof(struct account));
	ledger->entries = g_array_new(false, false, sizeof(struct entry));
	g_array_set_clear_func(ledger->accounts, clear_account);
	for (unsigned i = 0; i < config->events->count; i++) {
		const struct event *event = &config->events->events[i];

		if (event->model_period)
			add_meter(ledger, i, event->model_count, event->model_period);
	}
	return ledger;
}

void ledger_free(struct ledger *ledger)
{
	if (ledger->is_out_of_cells)
		g_ptr_array_add(
			ledger->notes,
			g_strdup("the guest ran more functions than the model has room for, "
				 "so the cost of the last ones is only sampled"));
	g_hash_table_unref(ledger->functions);
	g_array_unref(ledger->accounts);
	g_array_unref(ledger->entries);
	g_free(ledger);
}

static struct account *account_of(const struct ledger *ledger, size_t cell)
{
	return &g_array_index(ledger->accounts, struct account, cell);
}

/* Those that find no room share the last number. */
static uint32_t number_function(struct ledger *ledger, const struct sample_place *place)
{
	const struct function_key key = { place->function.address, place->frame.object,
					  place->state };
	GBytes *bytes = g_bytes_new(&key, sizeof(key));
	uint32_t number = GPOINTER_TO_UINT(g_hash_table_lookup(ledger->functions, bytes));

	if (!number) {
		number = g_hash_table_size(ledger->functions) + 1;
		if (tcg_cell_index(ledger->shared, number + 2, 0) <= TCG_MAX_CELLS)
			g_hash_table_insert(ledger->functions, g_bytes_ref(bytes),
					    GUINT_TO_POINTER(number));
		else
			ledger->is_out_of_cells = true;
		g_array_set_size(ledger->accounts,
				 (guint)tcg_cell_index(ledger->shared, number + 1, 0));
	}
	g_bytes_unref(bytes);
	return number;
}

/* The plugin finds the other blocks of one of the kernel's own functions by itself. */
static void name_block(struct ledger *ledger, unsigned vcpu, struct tcg_hold *hold)
{
	struct sample_place place = sampler_locate(ledger->sampler, vcpu, &hold->regs);
	const struct code *core = ledger->sampler->codemap.core;
	uint64_t start;

	hold->function = number_function(ledger, &place);
	if (!core || !code_covers(core, hold->regs.ip) || !place.function.address)
		return;
	ledger->shared->kernel_start_gva = core->region.start_gva;
	start = core->region.start_gva - core->region.bias;
	for (uint64_t granule = align_up(place.function.low - start, TCG_GRANULE) / TCG_GRANULE;
	     granule < MIN((place.function.end - start) / TCG_GRANULE, TCG_MAX_GRANULES); granule++)
		ledger->shared->functions[granule] = hold->function;
}

static void add_data_address(struct sampler *sampler, unsigned vcpu, uint64_t gva)
{
	const struct code *core = sampler->codemap.core;
	const struct symbol *symbol =
		core && code_covers(core, gva) ?
			symtab_data_at(core->symtab, gva - core->region.bias) :
			NULL;
	g_autofree char *name = NULL;

	if (symbol)
		name = g_strdup_printf("%s+0x%" G_GINT64_MODIFIER "x",
				       symtab_name(core->symtab, symbol),
				       gva - core->region.bias - symbol->address);
	values_add(&sampler->vcpus[vcpu]->fields,
		   (struct value){ "addr", VALUE_ADDRESS, gva, name });
}

static struct capture *capture(struct ledger *ledger, unsigned vcpu, struct tcg_hold *hold)
{
	unsigned meter = hold->cell % ledger->shared->meter_count;
	struct regs regs = hold->regs;
	struct paging paging;

	if (hold->last_size && hold->paged) {
		paging_enter(&paging, &ledger->sampler->ram, &regs);
		insn_rewind(&paging, hold->last_gva, hold->last_size, &regs);
	}
	if (ledger->shared->meters[meter].count >= MODEL_FIRST_DATA_COUNT)
		add_data_address(ledger->sampler, vcpu, hold->data_gva);
	return capture_take(ledger->sampler, vcpu, &regs, hold->last_gva);
}

void ledger_serve(struct ledger *ledger, unsigned vcpu, struct tcg_hold *hold)
{
	struct tcg_cell *cell = &ledger->shared->cells[hold->cell];
	struct account *account;
	struct capture *taken;
	uint64_t period;

	if (hold->reason == TCG_HOLD_UNNAMED)
		return name_block(ledger, vcpu, hold);
	account = account_of(ledger, hold->cell);
	taken = capture(ledger, vcpu, hold);
	if (hold->reason == TCG_HOLD_OVERFLOW) {
		account->overflows = account->overflows ?: g_ptr_array_new_with_free_func(g_free);
		g_ptr_array_add(account->overflows, taken);
		cell->witnessed = UINT64_MAX;
		ledger->overflows++;
	} else {
		period = ledger->shared->meters[hold->cell % ledger->shared->meter_count].period;
		g_free(account->witness);
		account->witness = taken;
		cell->witnessed =
			account->flushed + MAX(WITNESS_GROWTH * (cell->count - account->flushed),
					       period / FIRST_WITNESS_SHARE);
	}
	g_array_append_vals(ledger->entries,
			    &(struct entry){ hold->cell,
					     hold->reason == TCG_HOLD_OVERFLOW ? taken : NULL,
					     capture_time_ns(taken) },
			    1);
}

bool ledger_is_full(const struct ledger *ledger)
{
	return ledger->overflows >= OVERFLOWS_PER_FLUSH ||
	       ledger->shared->clock_ns - ledger->flushed_ns >= FLUSH_INTERVAL_NS;
}

static uint32_t events_of(const struct ledger *ledger, size_t cell)
{
	return ledger->events[cell % ledger->shared->meter_count];
}

/* Where the part of stack @index ends, if @count stacks share @whole. */
static uint64_t end_of_part(uint64_t whole, uint64_t index, uint64_t count)
{
	return whole / count * (index + 1) + whole % count * (index + 1) / count;
}

/* A function's instructions are laid end to end, and each of its stacks gets an equal piece. */
void ledger_give(struct ledger *ledger, const struct sample_place *place, uint64_t count)
{
	size_t cell = tcg_cell_index(ledger->shared, number_function(ledger, place), 0);
	struct account *account = account_of(ledger, cell);
	uint64_t whole = ledger->shared->cells[cell].count - account->flushed;
	guint stacks = account->overflows ? account->overflows->len : 1;

	if (!account->overflows && !account->witness)
		return sampler_take_place(ledger->sampler, 0, place,
					  (struct trigger){ events_of(ledger, cell), count });
	while (count) {
		uint64_t size = MAX(whole / stacks, 1),
			 index = MIN(account->given / size, stacks - 1);
		uint64_t part = index + 1 < stacks ?
					MIN(count, (index + 1) * size - account->given) :
					count;

		capture_give_at(ledger->sampler,
				account->overflows ? account->overflows->pdata[index] :
						     account->witness,
				&place->frame, (struct trigger){ events_of(ledger, cell), part });
		account->given += part;
		count -= part;
	}
}

static void give_share(struct ledger *ledger, const struct entry *entry, uint64_t whole)
{
	struct account *account = account_of(ledger, entry->cell);
	const struct capture *stack = entry->capture ?: account->witness;
	uint64_t index = account->given, count = account->overflows ? account->overflows->len : 1;
	uint64_t part;

	/* A later witness, or an overflow, may have taken this one's place. */
	if (!entry->capture && (account->overflows || capture_time_ns(stack) > entry->time_ns))
		return;
	part = end_of_part(whole, index, count) -
	       (index ? end_of_part(whole, index - 1, count) : 0);
	account->given++;
	if (part)
		capture_give(ledger->sampler, stack, entry->time_ns,
			     (struct trigger){ events_of(ledger, entry->cell), part });
}

static void share_out(struct ledger *ledger, const uint64_t *counts)
{
	uint64_t now_ns = sampler_now_ns(ledger->sampler);

	for (guint i = 0; i < ledger->entries->len; i++) {
		const struct entry *entry = &g_array_index(ledger->entries, struct entry, i);

		give_share(ledger, entry,
			   counts[entry->cell] - account_of(ledger, entry->cell)->flushed);
	}
	/* A vCPU that ran on during the last flush has counted a little under its old witness. */
	for (uint32_t cell = 0; cell < ledger->accounts->len; cell++) {
		const struct account *account = account_of(ledger, cell);

		if (!account->given && account->witness && counts[cell] != account->flushed)
			give_share(ledger, &(struct entry){ cell, NULL, now_ns },
				   counts[cell] - account->flushed);
	}
}

void ledger_flush(struct ledger *ledger)
{
	g_autofree uint64_t *counts = g_new(uint64_t, ledger->accounts->len);
	volatile struct tcg_cell *cells = ledger->shared->cells;

	for (guint cell = 0; cell < ledger->accounts->len; cell++)
		counts[cell] = cells[cell].count;
	if (!ledger->shared->uses[TCG_COUNTERS])
		share_out(ledger, counts);
	for (guint cell = 0; cell < ledger->accounts->len; cell++) {
		struct account *account = account_of(ledger, cell);

		if (account->overflows) {
			g_free(account->witness);
			account->witness = g_ptr_array_steal_index_fast(account->overflows, 0);
			g_clear_pointer(&account->overflows, g_ptr_array_unref);
		}
		/* Without a stack, the count waits for the hold that is on its way. */
		if (account->witness && counts[cell] != account->flushed)
			cells[cell].witnessed = account->flushed = counts[cell];
		account->given = 0;
	}
	g_array_set_size(ledger->entries, 0);
	ledger->overflows = 0;
	ledger->flushed_ns = ledger->shared->clock_ns;
}
