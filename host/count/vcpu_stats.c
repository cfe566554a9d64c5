#include "host/count/vcpu_stats.h"

#include "base/text.h"
#include "host/event/timer.h"

#define ALL_EXITS "exits"

struct vcpu_stats {
	struct counts *counts;
	const struct target_vcpus *vcpus;
	const struct guest_clock *clock;
	struct count_row *ran, *stolen, *exits;
	GSList *ran_rows; /* the first of those, and its other names */
	struct vcpu_clock *clocks;
	struct thread_times *last_times;
	json_object *last_exits;
	struct guest_time last;
	bool lost_thread;
};

static void add_exits_row(struct vcpu_stats *stats, const char *missing, bool explain)
{
	const struct target_vcpus *vcpus = stats->vcpus;

	stats->last_exits = missing ? NULL : vcpus->read_exits(vcpus->context);
	if (!stats->last_exits && !explain)
		return;
	stats->exits = counts_add_row(stats->counts, "kvm-exits", "events");
	if (!stats->last_exits)
		stats->exits->unsupported =
			g_strdup(missing ?:
					   "KVM does not give its statistics\nThey need Linux 5.14 "
					   "on the host, and for a domain QEMU 7.1.");
}

static void open_threads(struct vcpu_stats *stats)
{
	const struct target_vcpus *vcpus = stats->vcpus;

	stats->clocks = g_new(struct vcpu_clock, vcpus->count);
	for (unsigned i = 0; i < vcpus->count; i++) {
		vcpu_clock_open(&stats->clocks[i], vcpus->tids[i]);
		if (stats->clocks[i].schedstat_fd >= 0 || stats->ran->unsupported)
			continue;
		stats->ran->unsupported =
			g_strdup("a vCPU thread's schedstat file cannot be opened\n"
				 "The host kernel needs CONFIG_SCHED_INFO.");
		stats->stolen->unsupported = g_strdup(stats->ran->unsupported);
	}
	if (target_vcpu_shares_thread(vcpus, vcpus->count - 1))
		text_add(stats->counts->notes,
			 "one thread runs all vCPUs, and its time is under vCPU 0");
}

struct vcpu_stats *vcpu_stats_new(struct counts *counts, const struct target_vcpus *vcpus,
				  const struct guest_clock *clock, const char *missing_exits,
				  bool explain)
{
	struct vcpu_stats *stats = g_new0(struct vcpu_stats, 1);

	stats->counts = counts;
	stats->vcpus = vcpus;
	stats->clock = clock;
	stats->ran = counts_add_row(counts, "vcpu-time", "ns");
	stats->ran_rows = g_slist_append(NULL, stats->ran);
	stats->stolen = counts_add_row(counts, "steal", "ns");
	stats->last_times = g_new0(struct thread_times, vcpus->count);
	if (!stats->clock->simulated_ns)
		open_threads(stats);
	add_exits_row(stats, missing_exits, explain);
	return stats;
}

void vcpu_stats_free(struct vcpu_stats *stats)
{
	for (unsigned i = 0; stats->clocks && i < stats->vcpus->count; i++)
		vcpu_clock_close(&stats->clocks[i]);
	json_object_put(stats->last_exits);
	g_slist_free(stats->ran_rows);
	g_free(stats->last_times);
	g_free(stats->clocks);
	g_free(stats);
}

void vcpu_stats_add_clock(struct vcpu_stats *stats, const char *name)
{
	stats->ran_rows =
		g_slist_append(stats->ran_rows, counts_add_row(stats->counts, name, "ns"));
}

static struct thread_times read_times(struct vcpu_stats *stats, unsigned vcpu)
{
	if (stats->clock->simulated_ns)
		return (struct thread_times){ .cpu_ns = stats->clock->busy_ns[vcpu] };
	if (target_vcpu_shares_thread(stats->vcpus, vcpu))
		return (struct thread_times){ 0 };
	/*
	 * The host adds to a running thread's time only at a tick, or when its CPU clock is read,
	 * which another process may not do. The id is MAKE_THREAD_CPUCLOCK(tid, CPUCLOCK_SCHED).
	 */
	(void)clock_gettime((clockid_t)(~(unsigned)stats->vcpus->tids[vcpu] << 3 | 6),
			    &(struct timespec){ 0 });
	return vcpu_clock_read(&stats->clocks[vcpu]);
}

void vcpu_stats_collect_times(struct vcpu_stats *stats, bool wanted)
{
	struct guest_time time = guest_clock_now(stats->clock);

	for (enum span span = 0; wanted && span < SPAN_COUNT; span++)
		stats->counts->elapsed_ns[span] += guest_time_between(stats->last, time);
	stats->last = time;
	for (unsigned i = 0; i < stats->vcpus->count && !stats->ran->unsupported; i++) {
		struct thread_times now = read_times(stats, i);
		struct thread_times *last = &stats->last_times[i];
		struct counter_reading ran = { .value = now.cpu_ns - last->cpu_ns };
		struct counter_reading stolen = { .value = now.wait_ns - last->wait_ns };

		if (now.cpu_ns < last->cpu_ns || now.wait_ns < last->wait_ns) {
			if (!stats->lost_thread)
				text_add(stats->counts->notes,
					 "a vCPU's thread ended, so 'vcpu-time' and 'steal' lack "
					 "up to its last 0.25 s");
			stats->lost_thread = true;
			continue;
		}
		for (const GSList *row = stats->ran_rows; wanted && row; row = row->next)
			count_row_add(row->data, i, ran);
		if (wanted)
			count_row_add(stats->stolen, i, stolen);
		*last = now;
	}
}

static void add_exits(struct vcpu_stats *stats, unsigned vcpu, json_object *now, json_object *last)
{
	json_object_object_foreach(now, name, value)
	{
		uint64_t count = json_object_get_uint64(value);

		count -= MIN(count, json_object_get_uint64(json_object_object_get(last, name)));
		if (strcmp(name, ALL_EXITS) == 0)
			count_row_add(stats->exits, vcpu,
				      (struct counter_reading){ .value = count });
		else
			count_row_add_part(stats->exits, name, count);
	}
}

void vcpu_stats_collect_exits(struct vcpu_stats *stats, bool wanted)
{
	json_object *now;

	if (!stats->last_exits)
		return;
	now = stats->vcpus->read_exits(stats->vcpus->context);
	if (!now) {
		stats->exits->unsupported =
			stats->exits->unsupported ?:
				g_strdup("the guest ended before KVM's statistics could be read\n"
					 "--interval reads them as it runs.");
		return;
	}
	for (unsigned i = 0; wanted && i < stats->vcpus->count; i++)
		add_exits(stats, i, json_object_array_get_idx(now, i),
			  json_object_array_get_idx(stats->last_exits, i));
	json_object_put(stats->last_exits);
	stats->last_exits = now;
}
