#include "host/count/counts.h"

/* A guest chooses the addresses that name its exits. */
#define MAX_PARTS 100000

static void free_row(void *pointer)
{
	struct count_row *row = pointer;

	for (enum span span = 0; span < SPAN_COUNT; span++)
		g_free(row->vcpus[span]);
	g_hash_table_unref(row->parts);
	g_free(row->unsupported);
	g_free(row->name);
	g_free(row);
}

struct counts *counts_new(const char *accel, unsigned vcpus)
{
	struct counts *counts = g_new0(struct counts, 1);

	counts->accel = accel;
	counts->vcpus = vcpus;
	counts->rows = g_ptr_array_new_with_free_func(free_row);
	counts->notes = g_ptr_array_new_with_free_func(g_free);
	return counts;
}

void counts_free(struct counts *counts)
{
	g_ptr_array_unref(counts->rows);
	g_ptr_array_unref(counts->notes);
	g_free(counts);
}

struct count_row *counts_add_row(struct counts *counts, const char *name, const char *unit)
{
	struct count_row *row = g_new0(struct count_row, 1);

	row->name = g_strdup(name);
	row->unit = unit;
	row->parts = g_hash_table_new_full(g_str_hash, g_str_equal, g_free, g_free);
	for (enum span span = 0; span < SPAN_COUNT; span++)
		row->vcpus[span] = g_new0(struct counter_reading, counts->vcpus);
	g_ptr_array_add(counts->rows, row);
	return row;
}

void counts_clear(struct counts *counts, enum span span)
{
	counts->elapsed_ns[span] = 0;
	for (guint i = 0; i < counts->rows->len; i++) {
		struct count_row *row = counts->rows->pdata[i];
		GHashTableIter parts;
		void *values;

		memset(row->vcpus[span], 0, counts->vcpus * sizeof(struct counter_reading));
		g_hash_table_iter_init(&parts, row->parts);
		while (g_hash_table_iter_next(&parts, NULL, &values))
			((uint64_t *)values)[span] = 0;
	}
}

static void add(struct counter_reading *sum, struct counter_reading more)
{
	sum->value += more.value;
	sum->enabled_ns += more.enabled_ns;
	sum->running_ns += more.running_ns;
}

void count_row_add(struct count_row *row, unsigned vcpu, struct counter_reading more)
{
	for (enum span span = 0; span < SPAN_COUNT; span++)
		add(&row->vcpus[span][vcpu], more);
}

void count_row_add_part(struct count_row *row, const char *name, uint64_t more)
{
	uint64_t *values = g_hash_table_lookup(row->parts, name);

	if (!values && g_hash_table_size(row->parts) >= MAX_PARTS) {
		name = "[other]";
		values = g_hash_table_lookup(row->parts, name);
	}
	if (!values) {
		values = g_new0(uint64_t, SPAN_COUNT);
		g_hash_table_insert(row->parts, g_strdup(name), values);
	}
	for (enum span span = 0; span < SPAN_COUNT; span++)
		values[span] += more;
}

struct counter_reading counts_reading(const struct counts *counts, const struct count_row *row,
				      enum span span, unsigned vcpu)
{
	struct counter_reading sum = { 0 };

	if (vcpu != COUNTS_ALL_VCPUS)
		return row->vcpus[span][vcpu];
	for (unsigned i = 0; i < counts->vcpus; i++)
		add(&sum, row->vcpus[span][i]);
	return sum;
}

/* A thread's counters are enabled only while it runs, so one that slept throughout has a true 0. */
static bool scale(const struct count_row *row, struct counter_reading reading, uint64_t *value)
{
	*value = reading.value;
	if (row->unsupported || (reading.enabled_ns && !reading.running_ns))
		return false;
	if (reading.running_ns < reading.enabled_ns)
		*value = (uint64_t)((unsigned __int128)reading.value * reading.enabled_ns /
				    reading.running_ns);
	return true;
}

bool counts_estimate(const struct counts *counts, const struct count_row *row, enum span span,
		     unsigned vcpu, uint64_t *value)
{
	if (vcpu != COUNTS_ALL_VCPUS)
		return scale(row, row->vcpus[span][vcpu], value);
	*value = 0;
	for (unsigned i = 0; i < counts->vcpus; i++) {
		uint64_t own;

		/* The others' rate then stands in for this vCPU's. */
		if (!scale(row, row->vcpus[span][i], &own))
			return scale(row, counts_reading(counts, row, span, vcpu), value);
		*value += own;
	}
	return true;
}
