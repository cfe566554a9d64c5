#include "host/model/predictor.h"

#define COUNTER_LIMIT 3
#define TARGET_HISTORY 24

static const unsigned history_lengths[PREDICTOR_TABLES] = { 4, 12, 28, 64 };

static uint64_t mix(uint64_t gva, uint64_t history, unsigned length)
{
	uint64_t key = ((history & UINT64_MAX >> (64 - length)) ^ gva << 17) * 0x9e3779b97f4a7c15;

	return (key ^ key >> 32 ^ gva) * 0xff51afd7ed558ccd;
}

static void train(int8_t *counter, bool taken)
{
	if (taken ? *counter < COUNTER_LIMIT : *counter >= -COUNTER_LIMIT)
		*counter = (int8_t)(*counter + (taken ? 1 : -1));
}

static struct pattern *pattern_of(struct predictor *predictor, unsigned table, uint64_t gva,
				  uint16_t *tag)
{
	uint64_t key = mix(gva, predictor->history, history_lengths[table]);

	*tag = (uint16_t)(key >> 32) | 1;
	return &predictor->patterns[table][key >> (64 - PREDICTOR_BITS)];
}

/* The first table from @table on that has room gets the pattern. */
static void allocate(struct predictor *predictor, unsigned table, uint64_t gva, bool taken)
{
	for (uint16_t tag; table < PREDICTOR_TABLES; table++) {
		struct pattern *pattern = pattern_of(predictor, table, gva, &tag);

		if (!pattern->useful) {
			*pattern = (struct pattern){ tag, taken ? 0 : -1, false };
			return;
		}
		pattern->useful = false;
	}
}

bool predictor_learn_direction(struct predictor *predictor, struct branch *branch,
			       uint64_t next_gva, bool taken)
{
	struct pattern *longest = NULL;
	unsigned above = PREDICTOR_TABLES;
	bool missed;

	/* One that has never been taken is predicted so, and one that always was likewise. */
	if (!branch->varies) {
		branch->varies = branch->target;
		branch->target = taken;
		return true;
	}
	for (uint16_t tag; above; above--) {
		struct pattern *pattern = pattern_of(predictor, above - 1, next_gva, &tag);

		if (pattern->tag == tag) {
			longest = pattern;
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
	if (missed && !(longest && (longest->counter >= 0) == taken))
		allocate(predictor, above, next_gva, taken);
	if (longest)
		train(&longest->counter, taken);
	train(&branch->bias, taken);
	predictor->history = predictor->history << 1 | taken;
	return missed;
}

bool predictor_learn_target(struct predictor *predictor, struct branch *branch, uint64_t next_gva,
			    uint64_t to_gva)
{
	uint64_t key = mix(next_gva, predictor->history, TARGET_HISTORY);
	typeof(*predictor->targets) *entry = &predictor->targets[key >> (64 - PREDICTOR_BITS)];
	bool missed = (entry->key == key ? entry->target : branch->target) != to_gva;

	branch->varies = branch->target;
	branch->target = to_gva;
	if (!branch->varies)
		return true;
	if (missed) {
		entry->key = key;
		entry->target = to_gva;
	}
	predictor->history = predictor->history << 3 ^ mix(to_gva, 0, 1) >> 61;
	return missed;
}
