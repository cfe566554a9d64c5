#include "host/event/pinning.h"

#include <errno.h>

#include "base/error.h"
#include "base/text.h"
#include "host/event/pmu.h"

bool pinning_add(struct pinning *pinning, const struct pmu_list *list, unsigned lacking)
{
	struct pinning next = { .barred = pinning->barred | lacking };

	if (!lacking)
		return true;
	for (unsigned i = 0; i < list->count; i++) {
		if (next.barred & 1U << i)
			continue;
		g_strlcat(next.names, *next.names ? " and " : "", sizeof(next.names));
		g_strlcat(next.names, list->pmus[i].name, sizeof(next.names));
		CPU_OR(&next.cpus, &next.cpus, &list->pmus[i].cpus);
	}
	if (*next.names)
		*pinning = next;
	return *next.names;
}

/* Such as "0-7,16". */
static char *format_cpus(const cpu_set_t *cpus)
{
	GString *text = g_string_new(NULL);

	for (unsigned first = 0, end; first < CPU_SETSIZE; first = end + 1) {
		for (end = first; end < CPU_SETSIZE && CPU_ISSET(end, cpus);)
			end++;
		if (end > first)
			g_string_append_printf(text, "%s%u", text->len ? "," : "", first);
		if (end > first + 1)
			g_string_append_printf(text, "-%u", end - 1);
	}
	return g_string_free(text, false);
}

/* Sets @fitting to the CPUs of @tid that have the events. Returns whether those are all of them. */
static bool fits(const struct pinning *pinning, pid_t tid, cpu_set_t *fitting)
{
	cpu_set_t allowed;

	/* A thread that has ended runs nowhere. */
	if (!pinning->barred || sched_getaffinity(tid, sizeof(allowed), &allowed) < 0)
		return true;
	CPU_AND(fitting, &allowed, &pinning->cpus);
	return CPU_EQUAL(fitting, &allowed);
}

bool pinning_apply(const struct pinning *pinning, pid_t tid, GError **error)
{
	g_autofree char *cpus = NULL;
	cpu_set_t fitting;

	if (fits(pinning, tid, &fitting) || sched_setaffinity(tid, sizeof(fitting), &fitting) == 0)
		return true;
	cpus = format_cpus(&pinning->cpus);
	return fail(error,
		    "an event is only on the cores of %s, where the vCPUs may not run\n"
		    "Allow tprof-vm some of the CPUs %s, by taskset or its cpuset.",
		    pinning->names, cpus);
}

bool pinning_check(const struct pinning *pinning, pid_t tid, GError **error)
{
	g_autofree char *cpus = NULL;
	cpu_set_t fitting;

	if (fits(pinning, tid, &fitting))
		return true;
	cpus = format_cpus(&pinning->cpus);
	return fail(error,
		    "an event is only on the cores of %s, and a vCPU may run on others\n"
		    "Keep each vCPU on the CPUs %s: use 'virsh vcpupin', or 'taskset -acp %s %d'.",
		    pinning->names, cpus, cpus, tid);
}

void pinning_note(const struct pinning *pinning, GPtrArray *notes)
{
	if (pinning->barred)
		text_add(notes,
			 "the vCPUs stay on the cores of %s, the only ones that can count every "
			 "event",
			 pinning->names);
}
