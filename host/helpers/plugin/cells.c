#include "host/helpers/plugin/cells.h"

#include <glib.h>

#include "host/helpers/plugin/clock.h"
#include "host/model/random.h"

#define INDEX_SLOTS (2 * TCG_MAX_CELLS)

/* Until the next block restarts them, each vCPU may need one for each instruction that it has. */
#define SPARE_CELLS 16384

/* A cell that has borrowed its stack wants one of its own at this part of a period. */
#define BORROWING_SHARE 4

/*
 * A restart writes out what has been counted, which must not wait long in case the run is killed.
 * So that runs repeat, it goes by the work that the guest has made for us, and not by the host's
 * clock. The most work takes about a second, and the first restarts come sooner.
 */
#define FIRST_WORK 500000
#define MOST_WORK 16000000
#define HOLD_WORK 100
#define LONGEST_SLEEP_NS 500000000

int64_t cells_work_left = FIRST_WORK;

static int64_t work = FIRST_WORK;
static uint64_t restarted_ns;
static struct vcpu *vcpus[TCG_MAX_VCPUS];
static uint32_t generation = 1;		    /* grows at each restart, and is never 0 */
static uint32_t index_of_keys[INDEX_SLOTS]; /* a cell's number, plus one */
static GHashTable *witnessed;		    /* as from tcg_stack_key() */

/* From half the period to one and a half, so that no loop stays in step with it. */
static uint64_t draw_period(struct vcpu *vcpu, unsigned meter)
{
	uint64_t period = shared->meters[meter].period;

	return period - period / 2 + random_next(&vcpu->random) % (period | 1);
}

void cells_adopt(struct vcpu *vcpu)
{
	witnessed = witnessed ?: g_hash_table_new(NULL, NULL);
	vcpus[vcpu->index] = vcpu;
	owner_init(&vcpu->owner, vcpu->index);
	vcpu->owner.key.function = generation;
	vcpu->random = shared->seed * TCG_MAX_VCPUS + vcpu->index;
	vcpu->meter_count = shared->meter_count;
	for (unsigned i = 0; i < vcpu->meter_count; i++)
		vcpu->meters[i] = (struct meter){ &vcpu->core->counts[shared->meters[i].count], 0,
						  draw_period(vcpu, i) };
}

static uint32_t add_cell(union tcg_key key)
{
	uint32_t number = shared->cell_count;
	struct tcg_cell *cell = tcg_cell(shared, number);

	memset(cell, 0, tcg_cell_size(shared));
	cell->key = key;
	cell->time_ns = guest_clock.ticks / TICKS_PER_NS;
	shared->cell_count = number + 1;
	if (number + SPARE_CELLS >= TCG_MAX_CELLS)
		shared->wants_restart = true;
	return number;
}

struct tcg_cell *cells_find(struct vcpu *vcpu, struct segment *segment)
{
	union tcg_key key = vcpu->owner.key;
	size_t slot;

	key.function = segment->function;
	key.irqs_off |= segment->follows_cli;
	slot = (key.word * 0x9e3779b97f4a7c15 >> 32) % INDEX_SLOTS;
	while (index_of_keys[slot] &&
	       tcg_cell(shared, index_of_keys[slot] - 1)->key.word != key.word)
		slot = (slot + 1) % INDEX_SLOTS;
	if (!index_of_keys[slot])
		index_of_keys[slot] = add_cell(key) + 1;
	segment->owner = vcpu->owner.key.word;
	return segment->cell = tcg_cell(shared, index_of_keys[slot] - 1);
}

void cells_restart(const struct vcpu *vcpu)
{
	clock_publish();
	hold_wait(hold_fill(vcpu->index, TCG_HOLD_RESTART, vcpu->gva));
	shared->wants_restart = false;
	cells_work_left = work;
	work = MIN(2 * work, MOST_WORK);
	restarted_ns = shared->clock_ns;
	shared->cell_count = 0;
	memset(index_of_keys, 0, sizeof(index_of_keys));
	g_hash_table_remove_all(witnessed);
	generation = generation % (TCG_MAX_FUNCTIONS - 1) + 1;
	for (unsigned i = 0; i < shared->vcpu_count; i++) {
		struct vcpu *each = vcpus[i];

		if (each)
			each->owner.key.function = generation;
		if (each && each->cell)
			each->cell = cells_find(each, each->segment);
	}
}

void cells_before_sleep(const struct vcpu *vcpu, uint64_t until_ns)
{
	if (vcpu->cell && until_ns >= restarted_ns + LONGEST_SLEEP_NS)
		cells_restart(vcpu);
}

void cells_resume(struct vcpu *vcpu)
{
	for (struct meter *meter = vcpu->meters; meter < vcpu->meters + vcpu->meter_count;
	     meter++) {
		meter->due += *meter->count - meter->seen;
		meter->seen = *meter->count;
	}
}

static const struct op *culprit(const struct vcpu *vcpu, const struct op *op, unsigned meter,
				uint64_t due)
{
	const struct core *core = vcpu->core;
	uint64_t number = core->counts[MODEL_INSTRUCTIONS] - (uint64_t)(vcpu->next - op);
	enum model_count kind = shared->meters[meter].count;
	const struct op *end = MIN(vcpu->next, vcpu->block->ops + vcpu->segment->end);

	for (; op + 1 < end; op++, number++)
		if (kind == MODEL_CYCLES       ? core->window[number % WINDOW_SIZE] >= TICKS(due) :
		    kind == MODEL_INSTRUCTIONS ? number + 1 >= due :
						 kind != MODEL_BRANCHES)
			break;
	return op;
}

void cells_hold(struct vcpu *vcpu, unsigned index, const struct step *step)
{
	struct meter *meter = &vcpu->meters[index];
	struct tcg_sum *sum = &vcpu->cell->sums[index];
	bool overflows = meter->seen >= meter->due;
	bool is_first = g_hash_table_add(
		witnessed, GSIZE_TO_POINTER(tcg_stack_key(vcpu->cell->key,
							  vcpu->owner.task.name_number, index)));
	struct tcg_hold *hold;

	if (!overflows && !is_first && !sum->witnessed) {
		sum->witnessed = sum->count + shared->meters[index].period / BORROWING_SHARE;
		return;
	}
	hold = hold_fill(vcpu->index, overflows ? TCG_HOLD_OVERFLOW : TCG_HOLD_WITNESS, step->gva);
	hold->last_gva =
		vcpu->gva + culprit(vcpu, step->first, index, overflows ? meter->due : 0)->offset;
	if (overflows)
		meter->due = MAX(meter->due + draw_period(vcpu, index), meter->seen + 1);
	cells_work_left -= HOLD_WORK;
	hold->cell = tcg_cell_number(shared, vcpu->cell);
	hold->meter = index;
	hold->last_size = step->branch_size;
	hold->data_gva = step->data_gva;
	clock_publish();
	if (!hold_wait(hold))
		sum->witnessed = UINT64_MAX;
	else if (hold->task.has_moved)
		vcpu->owner.knows_places = false;
}
