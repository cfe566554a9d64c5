#include "host/count/counters.h"

#include "base/error.h"
#include "host/event/names.h"

/* One event on one vCPU, with a descriptor for each kind of core. */
struct vcpu_counter {
	struct count_row *row;
	unsigned vcpu;
	unsigned count;
	int fds[EVENT_MAX_PMUS];
	bool follows; /* a group's leader, which switches it on and off */
	struct counter_reading last;
};

struct counters {
	struct counts *counts;
	const struct target_vcpus *vcpus;
	const char *no_counters; /* why the guest lacks them, or NULL */
	struct pmu_list pmus;
	struct pinning pinning;
	GArray *list; /* of struct vcpu_counter */
};

static void close_counter(void *pointer)
{
	struct vcpu_counter *counter = pointer;

	for (unsigned i = 0; i < counter->count; i++)
		fd_close(&counter->fds[i]);
}

static struct vcpu_counter *counter_at(const struct counters *counters, guint index)
{
	return &g_array_index(counters->list, struct vcpu_counter, index);
}

struct counters *counters_new(struct counts *counts, const struct target_vcpus *vcpus,
			      const char *no_counters)
{
	struct counters *counters = g_new0(struct counters, 1);

	counters->counts = counts;
	counters->vcpus = vcpus;
	counters->no_counters = no_counters;
	counters->list = g_array_new(false, true, sizeof(struct vcpu_counter));
	g_array_set_clear_func(counters->list, close_counter);
	pmu_list_read(&counters->pmus, PMU_SYSFS);
	return counters;
}

void counters_free(struct counters *counters)
{
	g_array_unref(counters->list);
	g_free(counters);
}

#define NO_LEADER G_MAXUINT

/* @leader is the index of the first vCPU's counter. Returns why it cannot be counted, or NULL. */
static char *open_on_vcpus(struct counters *counters, struct count_row *row,
			   const struct event *event, guint leader)
{
	guint first = counters->list->len;

	for (unsigned vcpu = 0; vcpu < counters->vcpus->count; vcpu++) {
		struct vcpu_counter counter = { .row = row,
						.vcpu = vcpu,
						.follows = leader != NO_LEADER };
		int group_fd = counter.follows ? counter_at(counters, leader + vcpu)->fds[0] : -1;

		if (target_vcpu_shares_thread(counters->vcpus, vcpu))
			continue;
		for (; counter.count < event->attr_count; counter.count++) {
			struct perf_event_attr attr = event->attrs[counter.count];
			char *unsupported;

			attr.disabled = !counter.follows;
			counter.fds[counter.count] =
				counter_open(&attr, counters->vcpus->tids[vcpu], group_fd);
			if (counter.fds[counter.count] >= 0)
				continue;
			unsupported = event_explain_errno(errno, &attr);
			close_counter(&counter);
			g_array_set_size(counters->list, first);
			return unsupported;
		}
		g_array_append_val(counters->list, counter);
	}
	return NULL;
}

static char *open_event(struct counters *counters, struct count_row *row, struct event_name *name,
			guint leader)
{
	bool hardware = name->class->hardware;
	struct event event = { 0 };
	struct pinning pinning = counters->pinning;
	char *unsupported;

	if (name->class->need == NEED_TIMER)
		return g_strdup(
			"it only takes samples\nLeave it out: 'vcpu-time' is always counted.");
	if (!hardware && (!name->user || !name->kernel))
		return g_strdup(
			"a clock that takes no samples cannot tell the guest's modes apart\n"
			"Leave :u and :k out, or use 'tprof-vm record'.");
	if (hardware && counters->no_counters)
		return g_strdup(counters->no_counters);
	if (hardware && !counters->pmus.count)
		return g_strdup(PMU_MISSING);
	event_name_set_counting(name);
	/* A clock runs in every mode whatever this says, and with it needs less privilege. */
	name->attr.exclude_kernel |= !hardware;
	if (!pinning_add(&pinning, &counters->pmus,
			 pmu_spread(&counters->pmus, &name->attr, &event)))
		return g_strdup(PINNING_CONFLICT);
	unsupported = open_on_vcpus(counters, row, &event, leader);
	if (!unsupported)
		counters->pinning = pinning;
	return unsupported;
}

bool counters_add(struct counters *counters, const char *name, bool required, GError **error)
{
	struct event_name parsed;
	struct count_row *row;

	if (!event_name_parse(name, &parsed, error))
		return false;
	row = counts_add_row(counters->counts, name, parsed.class->unit);
	row->required = required;
	row->from_perf = true;
	row->unsupported = open_event(counters, row, &parsed, NO_LEADER);
	return !row->unsupported || !required ||
	       fail(error, "cannot count '%s': %s", name, row->unsupported);
}

bool counters_add_topdown(struct counters *counters, GError **error)
{
	struct counts *counts = counters->counts;
	struct topdown *topdown = &counts->topdown;
	guint first = counters->list->len;

	if (counters->no_counters)
		return fail(error, "%s", counters->no_counters);
	if (!topdown_plan(topdown, PMU_SYSFS, topdown_host_cpu(), error))
		return false;
	for (unsigned i = 0; i < topdown->count; i++) {
		struct count_row *row = counts_add_row(counts, topdown->events[i].name, "events");
		struct event_name name = { .class = &event_class_counter,
					   .user = true,
					   .kernel = true,
					   .attr = { .size = sizeof(name.attr),
						     .type = topdown->pmu_type,
						     .config = topdown->events[i].config } };

		/* Elsewhere a group would never fit beside the NMI watchdog's counter. */
		row->unsupported = open_event(
			counters, row, &name,
			i && topdown->method == TOPDOWN_INTEL_METRICS ? first : NO_LEADER);
		row->required = true;
		if (row->unsupported)
			return fail(error, "%s", row->unsupported);
		counts->topdown_rows[i] = row;
	}
	return true;
}

bool counters_pin(const struct counters *counters, bool may_pin, GError **error)
{
	for (unsigned vcpu = 0; vcpu < counters->vcpus->count; vcpu++)
		if (!(may_pin ? pinning_apply : pinning_check)(&counters->pinning,
							       counters->vcpus->tids[vcpu], error))
			return false;
	pinning_note(&counters->pinning, counters->counts->notes);
	return true;
}

void counters_enable(const struct counters *counters, bool enable)
{
	for (guint i = 0; i < counters->list->len; i++) {
		const struct vcpu_counter *counter = counter_at(counters, i);

		for (unsigned j = 0; j < counter->count && !counter->follows; j++)
			counter_enable(counter->fds[j], enable);
	}
}

static uint64_t advance(uint64_t *last, uint64_t now)
{
	uint64_t step = now - MIN(now, *last);

	*last += step;
	return step;
}

void counters_collect(struct counters *counters)
{
	for (guint i = 0; i < counters->list->len; i++) {
		struct vcpu_counter *counter = counter_at(counters, i);
		struct counter_reading now = { 0 };

		for (unsigned j = 0; j < counter->count; j++)
			counter_reading_join(&now, counter_read(counter->fds[j]));
		count_row_add(counter->row, counter->vcpu,
			      (struct counter_reading){
				      advance(&counter->last.value, now.value),
				      advance(&counter->last.enabled_ns, now.enabled_ns),
				      advance(&counter->last.running_ns, now.running_ns) });
	}
}
