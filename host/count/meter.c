#include "host/count/meter.h"

#include "base/clock.h"
#include "base/text.h"
#include "host/event/timer.h"

#define ALL_EXITS "exits"

struct meter {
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

static void add_exits_row(struct meter *meter, const char *missing, bool explain)
{
	const struct target_vcpus *vcpus = meter->vcpus;

	meter->last_exits = missing ? NULL : vcpus->read_exits(vcpus->context);
	if (!meter->last_exits && !explain)
		return;
	meter->exits = counts_add_row(meter->counts, "kvm-exits", "events");
	if (!meter->last_exits)
		meter->exits->unsupported =
			g_strdup(missing ?:
					   "KVM does not give its statistics\nThey need Linux 5.14 "
					   "on the host, and for a domain QEMU 7.1.");
}

static void open_threads(struct meter *meter)
{
	const struct target_vcpus *vcpus = meter->vcpus;

	meter->clocks = g_new(struct vcpu_clock, vcpus->count);
	for (unsigned i = 0; i < vcpus->count; i++) {
		vcpu_clock_open(&meter->clocks[i], vcpus->tids[i]);
		if (meter->clocks[i].schedstat_fd >= 0 || meter->ran->unsupported)
			continue;
		meter->ran->unsupported =
			g_strdup("a vCPU thread's schedstat file cannot be opened\n"
				 "The host kernel needs CONFIG_SCHED_INFO.");
		meter->stolen->unsupported = g_strdup(meter->ran->unsupported);
	}
	if (target_vcpu_shares_thread(vcpus, vcpus->count - 1))
		text_add(meter->counts->notes,
			 "one thread runs all vCPUs, and its time is under vCPU 0");
}

struct meter *meter_new(struct counts *counts, const struct target_vcpus *vcpus,
			const struct guest_clock *clock, const char *missing_exits, bool explain)
{
	struct meter *meter = g_new0(struct meter, 1);

	meter->counts = counts;
	meter->vcpus = vcpus;
	meter->clock = clock;
	meter->ran = counts_add_row(counts, "vcpu-time", "ns");
	meter->ran_rows = g_slist_append(NULL, meter->ran);
	meter->stolen = counts_add_row(counts, "steal", "ns");
	meter->last_times = g_new0(struct thread_times, vcpus->count);
	if (!meter_is_simulated(meter))
		open_threads(meter);
	add_exits_row(meter, missing_exits, explain);
	return meter;
}

void meter_free(struct meter *meter)
{
	for (unsigned i = 0; meter->clocks && i < meter->vcpus->count; i++)
		vcpu_clock_close(&meter->clocks[i]);
	json_object_put(meter->last_exits);
	g_slist_free(meter->ran_rows);
	g_free(meter->last_times);
	g_free(meter->clocks);
	g_free(meter);
}

bool meter_is_simulated(const struct meter *meter)
{
	return meter->clock->simulated_ns;
}

void meter_add_clock(struct meter *meter, const char *name)
{
	meter->ran_rows =
		g_slist_append(meter->ran_rows, counts_add_row(meter->counts, name, "ns"));
}

static void note_lost_thread(struct meter *meter)
{
	if (!meter->lost_thread)
		text_add(meter->counts->notes, "a vCPU's thread ended, so 'vcpu-time' and 'steal' "
					       "lack up to its last 0.25 s");
	meter->lost_thread = true;
}

/*
 * The host adds to a running thread's time only at a tick, or when the thread's CPU clock is read.
 * It refuses that to another process. The id is Linux's MAKE_THREAD_CPUCLOCK(tid, CPUCLOCK_SCHED).
 */
static void update_cpu_time(pid_t tid)
{
	(void)clock_gettime((clockid_t)(~(unsigned)tid << 3 | 6), &(struct timespec){ 0 });
}

static struct thread_times read_times(struct meter *meter, unsigned vcpu)
{
	if (meter_is_simulated(meter))
		return (struct thread_times){ .cpu_ns = meter->clock->busy_ns[vcpu] };
	if (target_vcpu_shares_thread(meter->vcpus, vcpu))
		return (struct thread_times){ 0 };
	update_cpu_time(meter->vcpus->tids[vcpu]);
	return vcpu_clock_read(&meter->clocks[vcpu]);
}

void meter_collect_times(struct meter *meter, bool wanted)
{
	struct guest_time time = guest_clock_now(meter->clock);

	for (enum span span = 0; wanted && span < SPAN_COUNT; span++)
		meter->counts->elapsed_ns[span] += guest_time_between(meter->last, time);
	meter->last = time;
	for (unsigned i = 0; i < meter->vcpus->count && !meter->ran->unsupported; i++) {
		struct thread_times now = read_times(meter, i);
		struct thread_times *last = &meter->last_times[i];

		if (now.cpu_ns < last->cpu_ns || now.wait_ns < last->wait_ns) {
			note_lost_thread(meter);
			continue;
		}
		for (const GSList *row = meter->ran_rows; wanted && row; row = row->next)
			count_row_add(
				row->data, i,
				(struct counter_reading){ .value = now.cpu_ns - last->cpu_ns });
		if (wanted)
			count_row_add(
				meter->stolen, i,
				(struct counter_reading){ .value = now.wait_ns - last->wait_ns });
		*last = now;
	}
}

static void add_exits(struct meter *meter, unsigned vcpu, json_object *now, json_object *last)
{
	json_object_object_foreach(now, name, value)
	{
		uint64_t count = json_object_get_uint64(value);

		count -= MIN(count, json_object_get_uint64(json_object_object_get(last, name)));
		if (strcmp(name, ALL_EXITS) == 0)
			count_row_add(meter->exits, vcpu,
				      (struct counter_reading){ .value = count });
		else
			count_row_add_part(meter->exits, name, count);
	}
}

void meter_collect_exits(struct meter *meter, bool wanted)
{
	json_object *now;

	if (!meter->last_exits)
		return;
	now = meter->vcpus->read_exits(meter->vcpus->context);
	if (!now) {
		meter->exits->unsupported =
			meter->exits->unsupported ?:
				g_strdup("the guest ended before KVM's statistics could be read\n"
					 "--interval reads them as it runs.");
		return;
	}
	for (unsigned i = 0; wanted && i < meter->vcpus->count; i++)
		add_exits(meter, i, json_object_array_get_idx(now, i),
			  json_object_array_get_idx(meter->last_exits, i));
	json_object_put(meter->last_exits);
	meter->last_exits = now;
}
