/*
 * Intel's encodings are those that the host kernel publishes (arch/x86/events/intel/core.c). AMD's,
 * and the formulas, are those of tools/perf/pmu-events/arch/x86.
 */
#include "host/count/topdown.h"

#include <cpuid.h>

#include "base/error.h"

enum {
	TOTAL_SLOTS,
	SLOTS_ISSUED,
	SLOTS_RETIRED,
	FETCH_BUBBLES,
	RECOVERY_BUBBLES
};
enum {
	AMD_CYCLES,
	AMD_DISPATCHED,
	AMD_RETIRED,
	AMD_FRONTEND,
	AMD_BACKEND,
	AMD_SMT
};

static const char *const intel_events[] = { "topdown-total-slots",	"topdown-slots-issued",
					    "topdown-slots-retired",	"topdown-fetch-bubbles",
					    "topdown-recovery-bubbles", NULL };

/* In these two, the events after the first are in the order of enum topdown_share. */
static const char *const intel_metrics[] = {
	"slots", "topdown-retiring", "topdown-bad-spec", "topdown-fe-bound", "topdown-be-bound",
	NULL
};
const char *const topdown_model_events[TOPDOWN_MODEL_EVENTS] = { "model-cycles",
								 "model-stalled-cycles-speculation",
								 "model-stalled-cycles-frontend",
								 "model-stalled-cycles-backend" };

#define AMD_CONFIG(event, umask) (((event)&0xffULL) | (umask) << 8 | ((event)&0xf00ULL) << 24)

static const struct topdown_event amd_events[] = {
	{ "ls_not_halted_cyc", AMD_CONFIG(0x76, 0), 0 },
	{ "de_src_op_disp.all", AMD_CONFIG(0xaa, 0x07), 1 },
	{ "ex_ret_ops", AMD_CONFIG(0xc1, 0), 1 },
	{ "de_no_dispatch_per_slot.no_ops_from_frontend", AMD_CONFIG(0x1a0, 0x01), 1 },
	{ "de_no_dispatch_per_slot.backend_stalls", AMD_CONFIG(0x1a0, 0x1e), 1 },
	{ "de_no_dispatch_per_slot.smt_contention", AMD_CONFIG(0x1a0, 0x60), 1 },
};

#define INTEL_ANY_THREAD_SHIFT 21

struct topdown_cpu topdown_host_cpu(void)
{
	unsigned eax = 0, ebx = 0, ecx = 0, edx = 0;
	bool amd = __get_cpuid(0, &eax, &ebx, &ecx, &edx) && ebx == signature_AMD_ebx;

	__get_cpuid(1, &eax, &ebx, &ecx, &edx);
	return (struct topdown_cpu){ amd, (eax >> 8 & 0xf) + (eax >> 20 & 0xff),
				     (eax >> 4 & 0xf) | (eax >> 12 & 0xf0) };
}

/* Slots in a cycle, or 0. Family 0x19 holds Zen 3 as well as Zen 4. */
static unsigned amd_width(struct topdown_cpu cpu)
{
	unsigned series = cpu.model >> 4;

	if (cpu.family == 0x19)
		return series == 0 || series == 2 || series == 4 || series == 5 ? 0 : 6;
	return cpu.family == 0x1a ? 8 : 0;
}

/* Such as "event=0xd,umask=0x3,cmask=1". The layout is architectural. */
static bool parse_intel_config(char *text, uint64_t *config)
{
	static const struct {
		const char *name;
		unsigned shift;
	} fields[] = { { "event=", 0 }, { "umask=", 8 },
		       { "edge=", 18 }, { "any=", INTEL_ANY_THREAD_SHIFT },
		       { "inv=", 23 },	{ "cmask=", 24 } };
	g_auto(GStrv) terms = g_strsplit(g_strstrip(text), ",", -1);

	*config = 0;
	for (char **term = terms; *term; term++) {
		size_t i = 0;

		while (!g_str_has_prefix(*term, fields[i].name))
			if (++i == G_N_ELEMENTS(fields))
				return false;
		*config |= g_ascii_strtoull(*term + strlen(fields[i].name), NULL, 0)
			   << fields[i].shift;
	}
	return *terms;
}

static bool read_intel_events(struct topdown *topdown, const char *sysfs, const char *pmu,
			      const char *const *names)
{
	for (topdown->count = 0; *names; names++) {
		struct topdown_event *event = &topdown->events[topdown->count++];
		g_autofree char *file = g_strconcat("events/", *names, NULL);
		g_autofree char *scale_file = g_strconcat(file, ".scale", NULL);
		g_autofree char *text = pmu_read_attribute(sysfs, pmu, file);
		g_autofree char *scale = pmu_read_attribute(sysfs, pmu, scale_file);

		if (!text || !parse_intel_config(text, &event->config))
			return false;
		event->name = *names;
		event->slots = scale ? g_ascii_strtod(scale, NULL) : 1;
	}
	return true;
}

bool topdown_plan(struct topdown *topdown, const char *sysfs, struct topdown_cpu cpu,
		  GError **error)
{
	struct pmu_list list;

	pmu_list_read(&list, sysfs);
	if (!list.count)
		return fail(error, PMU_MISSING);
	*topdown = (struct topdown){ .pmu_type = list.pmus[0].type };
	if (cpu.amd && amd_width(cpu)) {
		topdown->method = TOPDOWN_AMD;
		topdown->count = G_N_ELEMENTS(amd_events);
		memcpy(topdown->events, amd_events, sizeof(amd_events));
		topdown->events[AMD_CYCLES].slots = amd_width(cpu);
		return true;
	}
	if (read_intel_events(topdown, sysfs, list.pmus[0].name, intel_metrics)) {
		topdown->method = TOPDOWN_INTEL_METRICS;
		return true;
	}
	if (!read_intel_events(topdown, sysfs, list.pmus[0].name, intel_events))
		return fail(error, "this CPU has no top-down events that tprof-vm knows\n"
				   "They need an Intel Core or Xeon, or AMD's Zen 4 or 5.");
	if (topdown->events[TOTAL_SLOTS].config >> INTEL_ANY_THREAD_SHIFT & 1)
		return fail(error, "with SMT on, this CPU counts slots for a whole core, not for a "
				   "vCPU\nWrite 'off' to /sys/devices/system/cpu/smt/control.");
	topdown->method = TOPDOWN_INTEL_EVENTS;
	return true;
}

unsigned topdown_shares(const struct topdown *topdown, const uint64_t *counts,
			double shares[TOPDOWN_SHARE_COUNT])
{
	unsigned count = TOPDOWN_SMT_CONTENTION;
	double slots[TOPDOWN_MAX_EVENTS] = { 0 }, whole = 0;

	for (unsigned i = 0; i < topdown->count; i++)
		slots[i] = (double)counts[i] * topdown->events[i].slots;
	if (topdown->method == TOPDOWN_MODEL) {
		whole = shares[TOPDOWN_RETIRING] = slots[0];
		for (unsigned i = 1; i < count; i++)
			shares[TOPDOWN_RETIRING] -= shares[i] = slots[i];
	} else if (topdown->method == TOPDOWN_INTEL_METRICS) {
		/* The CPU keeps each as a fraction of 255, so they only nearly add up to "slots".
		 */
		for (unsigned i = 0; i < count; i++)
			whole += shares[i] = slots[i + 1];
	} else if (topdown->method == TOPDOWN_INTEL_EVENTS) {
		whole = slots[TOTAL_SLOTS];
		shares[TOPDOWN_RETIRING] = slots[SLOTS_RETIRED];
		shares[TOPDOWN_BAD_SPECULATION] =
			slots[SLOTS_ISSUED] - slots[SLOTS_RETIRED] + slots[RECOVERY_BUBBLES];
		shares[TOPDOWN_FRONTEND_BOUND] = slots[FETCH_BUBBLES];
		shares[TOPDOWN_BACKEND_BOUND] = whole - slots[FETCH_BUBBLES] - slots[SLOTS_ISSUED] -
						slots[RECOVERY_BUBBLES];
	} else {
		whole = slots[AMD_CYCLES];
		shares[TOPDOWN_RETIRING] = slots[AMD_RETIRED];
		shares[TOPDOWN_BAD_SPECULATION] = slots[AMD_DISPATCHED] - slots[AMD_RETIRED];
		shares[TOPDOWN_FRONTEND_BOUND] = slots[AMD_FRONTEND];
		shares[TOPDOWN_BACKEND_BOUND] = slots[AMD_BACKEND];
		shares[TOPDOWN_SMT_CONTENTION] = slots[AMD_SMT];
		count = TOPDOWN_SHARE_COUNT;
	}
	if (whole <= 0)
		return 0;
	/* Events that took turns on the counters can disagree a little. */
	for (unsigned i = 0; i < count; i++)
		shares[i] = CLAMP(shares[i] / whole, 0, 1);
	return count;
}
