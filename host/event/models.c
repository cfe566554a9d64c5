#include "host/event/names.h"

#include <perfmon/pfmlib.h>

/* From pfmlib_perf_event.h, whose own copy of perf's structs clashes with the kernel's. */
struct pfm_perf_argument {
	struct perf_event_attr *attr;
	char **full_name;
	size_t size;
	int index, cpu, flags, padding;
};

const char event_models_absence[] = "";

/* libpfm4 also knows the host's software events and tracepoints, which say nothing of a guest. */
bool event_models_parse(const char *name, struct perf_event_attr *attr)
{
	struct pfm_perf_argument argument = { .attr = attr, .size = sizeof(argument) };

	return pfm_initialize() == PFM_SUCCESS &&
	       pfm_get_os_event_encoding(name, PFM_PLM0 | PFM_PLM3, PFM_OS_PERF_EVENT, &argument) ==
		       PFM_SUCCESS &&
	       attr->type != PERF_TYPE_SOFTWARE && attr->type != PERF_TYPE_TRACEPOINT;
}

void event_models_each(event_name_visitor *visit, void *context)
{
	if (pfm_initialize() != PFM_SUCCESS)
		return;
	for (pfm_pmu_t id = PFM_PMU_NONE; id < PFM_PMU_MAX; id++) {
		pfm_pmu_info_t pmu = { .size = sizeof(pmu) };

		if (pfm_get_pmu_info(id, &pmu) != PFM_SUCCESS || !pmu.is_present ||
		    pmu.type != PFM_PMU_TYPE_CORE)
			continue;
		for (int index = pmu.first_event; index >= 0; index = pfm_get_event_next(index)) {
			pfm_event_info_t event = { .size = sizeof(event) };

			if (pfm_get_event_info(index, PFM_OS_NONE, &event) == PFM_SUCCESS)
				visit(context, pmu.name, event.name, event.desc);
		}
	}
}
