#include "host/event/pmu.h"

#include "host/event/counter.h"

char *pmu_read_attribute(const char *sysfs, const char *pmu, const char *attribute)
{
	g_autofree char *path = g_build_filename(sysfs, pmu, attribute, NULL);
	char *text = NULL;

	g_file_get_contents(path, &text, NULL, NULL);
	return text;
}

/* Such as "0-7,16". */
static void parse_cpus(const char *text, cpu_set_t *cpus)
{
	while (text && g_ascii_isdigit(*text)) {
		char *end;
		uint64_t first = g_ascii_strtoull(text, &end, 10);
		uint64_t last = *end == '-' ? g_ascii_strtoull(end + 1, &end, 10) : first;

		for (uint64_t cpu = first; cpu <= last && cpu < CPU_SETSIZE; cpu++)
			CPU_SET(cpu, cpus);
		text = end + (*end == ',');
	}
}

bool pmu_errno_is_absence(int number)
{
	return number == ENOENT || number == EOPNOTSUPP || number == EINVAL || number == ENODEV;
}

static bool host_lacks(const struct perf_event_attr *attr)
{
	OWNED_FD fd = counter_open(attr, 0, -1);

	return fd < 0 && pmu_errno_is_absence(errno);
}

void pmu_list_read(struct pmu_list *list, const char *sysfs)
{
	static const char *const names[EVENT_MAX_PMUS] = { "cpu", "cpu_core", "cpu_atom",
							   "cpu_lowpower" };

	*list = (struct pmu_list){ .lacks = host_lacks };
	for (size_t i = 0; i < G_N_ELEMENTS(names); i++) {
		g_autofree char *type = pmu_read_attribute(sysfs, names[i], "type");
		g_autofree char *cpus = pmu_read_attribute(sysfs, names[i], "cpus");
		struct pmu *pmu = &list->pmus[list->count];

		if (!type)
			continue;
		pmu->name = names[i];
		pmu->type = (uint32_t)g_ascii_strtoull(type, NULL, 10);
		parse_cpus(cpus, &pmu->cpus);
		list->count++;
	}
}

unsigned pmu_spread(const struct pmu_list *list, const struct perf_event_attr *attr,
		    struct event *event)
{
	bool generic = attr->type == PERF_TYPE_HARDWARE || attr->type == PERF_TYPE_HW_CACHE;
	unsigned lacking = 0;

	event->attr_count = 0;
	for (unsigned i = 0; list->count > 1 && i < list->count; i++) {
		struct perf_event_attr copy = *attr;

		if (generic)
			copy.config |= (uint64_t)list->pmus[i].type << PERF_PMU_TYPE_SHIFT;
		if (generic ? list->lacks(&copy) : list->pmus[i].type != attr->type)
			lacking |= 1U << i;
		else
			event->attrs[event->attr_count++] = copy;
	}
	if (event->attr_count)
		return lacking;
	/* The cores are alike in this. If none has it, opening it tells why. */
	event->attrs[event->attr_count++] = *attr;
	return 0;
}
