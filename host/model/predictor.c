#include "host/model/predictor.h"

#define COUNTER_LIMIT 3
#define TARGET_HISTORY 24
#define WAYS 4

static const unsigned history_lengths[PREDICTOR_TABLES] = { 4, 12, 28, 64 };

void predictor_init(struct predictor *predictor, struct pool *pool)
{
	for (unsigned table = 0; table < PREDICTOR_TABLES; table++)
		table_init(&predictor->pattern_keys[table], PREDICTOR_ENTRIES, WAYS, pool);
	table_init(&predictor->target_keys, PREDICTOR_ENTRIES, WAYS, pool);
	table_init(&predictor->ordinal_keys, PREDICTOR_ENTRIES, WAYS, pool);
}

/* A key has 64 bits, so that two pairs of address and history practically never collide. */
static uint64_t key_of(uint64_t gva, uint64_t history, unsigned length)
{
	uint64_t mixed = gva * 0xff51afd7ed558ccd;

	return (mixed ^ mixed >> 32) * 0xc4ceb9fe1a85ec53 + (history & UINT64_MAX >> (64 - length));
}

static void train(int8_t *counter, bool taken)
{
	if (taken ? *counter < COUNTER_LIMIT : *counter >= -COUNTER_LIMIT)
		*counter = (int8_t)(*counter + (taken ? 1 : -1));
}

static uint64_t pattern_key(const struct predictor *predictor, unsigned table, uint64_t gva)
{
	return key_of(gva, predictor->history, history_lengths[table]);
}

bool predictor_learn_direction(struct predictor *predictor, struct branch *branch,
			       uint64_t next_gva, bool taken)
{
	struct pattern *longest = NULL;
	unsigned above = PREDICTOR_TABLES;
	bool missed;

	/*
	 * A branch is predicted to go as it always has. Only one that changes back uses the tables.
	 */
	if (!branch->varies) {
		branch->varies = branch->target;
		branch->target = taken;
		return true;
	}
	for (; above; above--) {
		uint32_t slot = table_find(&predictor->pattern_keys[above - 1],
					   pattern_key(predictor, above - 1, next_gva));

		if (slot) {
			longest = &predictor->patterns[above - 1][slot];
			break;
		}
	}
	/* A pattern that has yet to prove itself says less than the branch's bias. */
	if (longest && (longest->useful || longest->counter > 0 || longest->counter < -1))
		missed = (longest->counter >= 0) != taken;
	else
		missed = (branch->bias >= 0) != taken;
	if (longest && (longest->counter >= 0) != (branch->bias >= 0))
		longest->useful = (longest->counter >= 0) == taken;
	if (missed && above < PREDICTOR_TABLES && !(longest && (longest->counter >= 0) == taken)) {
		uint32_t slot = table_add(&predictor->pattern_keys[above],
					  pattern_key(predictor, above, next_gva));

		predictor->patterns[above][slot] = (struct pattern){ taken ? 0 : -1, false };
	}
	if (longest)
		train(&longest->counter, taken);
	train(&branch->bias, taken);
	predictor->history = predictor->history << 1 | taken;
	return missed;
}

/*
 * A real CPU puts some bits of the target's address in the history, so two targets may collide by
 * luck of the link. We number each branch's targets instead.
 */
static uint8_t ordinal_of(struct predictor *predictor, struct branch *branch, uint64_t next_gva)
{
	uint64_t key = key_of(next_gva, branch->target, 64);
	uint32_t slot = table_find(&predictor->ordinal_keys, key);

	if (!slot) {
		slot = table_add(&predictor->ordinal_keys, key);
		predictor->ordinals[slot] = ++branch->targets_seen;
	}
	return predictor->ordinals[slot];
}

bool predictor_learn_target(struct predictor *predictor, struct branch *branch, uint64_t next_gva,
			    uint64_t to_gva)
{
	uint64_t key = key_of(next_gva, predictor->history, TARGET_HISTORY);
	uint32_t slot = table_find(&predictor->target_keys, key);
	bool missed = (slot ? predictor->targets[slot] : branch->target) != to_gva;

	branch->varies = branch->target;
	branch->target = to_gva;
	if (!branch->varies)
		return true;
	if (missed)
		predictor->targets[slot ?: table_add(&predictor->target_keys, key)] = to_gva;
	predictor->history = predictor->history << 3 ^ ordinal_of(predictor, branch, next_gva);
	return missed;
}
