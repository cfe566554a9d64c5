/* What has been counted so far, by event and vCPU: in all, and in the present interval. */
#pragma once

#include "host/count/topdown.h"
#include "host/event/counter.h"

enum span {
	SPAN_TOTAL,
	SPAN_INTERVAL,
	SPAN_COUNT,
};

struct count_row {
	char *name;
	const char *used;  /* if another event stands in, its name; else NULL */
	const char *unit;  /* "events" or "ns" */
	char *unsupported; /* why it is not counted, and the fix; else NULL */
	bool required;	   /* the user asked for it */
	bool from_perf;	   /* @name is one that event_name_parse() knows */
	struct counter_reading *vcpus[SPAN_COUNT];
	GHashTable *parts; /* from a name to uint64_t[SPAN_COUNT] */
};

struct counts {
	const char *accel;
	const char *clock; /* that times go by */
	unsigned vcpus;
	uint64_t elapsed_ns[SPAN_COUNT]; /* with the window open */
	GPtrArray *rows;
	struct topdown topdown;
	struct count_row *topdown_rows[TOPDOWN_MAX_EVENTS];
	GPtrArray *notes;
};

struct counts *counts_new(const char *accel, unsigned vcpus);
void counts_free(struct counts *counts);
DEFINE_OWNED(counts);

struct count_row *counts_add_row(struct counts *counts, const char *name, const char *unit);
void counts_clear(struct counts *counts, enum span span);

void count_row_add(struct count_row *row, unsigned vcpu, struct counter_reading more);
void count_row_add_part(struct count_row *row, const char *name, uint64_t more);

#define COUNTS_ALL_VCPUS UINT_MAX

/* The readings of @vcpu as they are, or the sum of all. */
struct counter_reading counts_reading(const struct counts *counts, const struct count_row *row,
				      enum span span, unsigned vcpu);

/* Scaled up for the time without a counter. False if there is nothing to go by. */
bool counts_estimate(const struct counts *counts, const struct count_row *row, enum span span,
		     unsigned vcpu, uint64_t *value);
