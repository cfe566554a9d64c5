#include "host/target/event_names.h"

#include "host/profile/text.h"
#include "host/target/event_models.h"
#include "x86/error.h"

static const struct generic {
	const char *name;
	const char *alias;
	enum event_source source;
	uint64_t config;
	const char *description;
} generics[] = {
	{ "timer", NULL, EVENT_TIMER, 0, "time, by a jittered timer; works everywhere" },
	{ "cpu-clock", NULL, EVENT_SOFTWARE, PERF_COUNT_SW_CPU_CLOCK,
	  "time, by the host's perf clock" },
	{ "task-clock", NULL, EVENT_SOFTWARE, PERF_COUNT_SW_TASK_CLOCK,
	  "the same, by the thread's clock" },
	{ "cycles", "cpu-cycles", EVENT_HARDWARE, PERF_COUNT_HW_CPU_CYCLES, "CPU cycles" },
	{ "ref-cycles", NULL, EVENT_HARDWARE, PERF_COUNT_HW_REF_CPU_CYCLES,
	  "cycles at the base frequency" },
	{ "bus-cycles", NULL, EVENT_HARDWARE, PERF_COUNT_HW_BUS_CYCLES, "bus cycles" },
	{ "instructions", NULL, EVENT_HARDWARE, PERF_COUNT_HW_INSTRUCTIONS,
	  "retired instructions" },
	{ "branches", "branch-instructions", EVENT_HARDWARE, PERF_COUNT_HW_BRANCH_INSTRUCTIONS,
	  "retired branches" },
	{ "branch-misses", NULL, EVENT_HARDWARE, PERF_COUNT_HW_BRANCH_MISSES,
	  "mispredicted branches" },
	{ "cache-references", NULL, EVENT_HARDWARE, PERF_COUNT_HW_CACHE_REFERENCES,
	  "last-level cache accesses" },
	{ "cache-misses", NULL, EVENT_HARDWARE, PERF_COUNT_HW_CACHE_MISSES,
	  "last-level cache misses" },
	{ "stalled-cycles-frontend", "idle-cycles-frontend", EVENT_HARDWARE,
	  PERF_COUNT_HW_STALLED_CYCLES_FRONTEND, "cycles with nothing to issue" },
	{ "stalled-cycles-backend", "idle-cycles-backend", EVENT_HARDWARE,
	  PERF_COUNT_HW_STALLED_CYCLES_BACKEND, "cycles with nothing retired" },
};

static const struct exact {
	const char *name;
	const char *alias;
	enum event_source source;
	enum event_probe probe;
	const char *description;
} exacts[] = {
	{ "page-faults", "faults", EVENT_PROBE, PROBE_FAULTS, "faults on user addresses" },
	{ "context-switches", "cs", EVENT_PROBE, PROBE_SWITCHES, "switches between tasks" },
	{ EVENT_OFF_CPU, NULL, EVENT_PROBE, PROBE_OFF_CPU, "time that tasks spend without a CPU" },
	{ EVENT_CALLS, NULL, EVENT_PROBE, PROBE_CALLS, "calls of the functions of --probe" },
	{ "vm-exits", NULL, EVENT_EXITS, PROBE_NONE, "exits from the guest; needs KVM" },
	{ EVENT_TCG_INSTRUCTIONS, NULL, EVENT_INSTRUCTIONS, PROBE_NONE,
	  "every instruction, counted by QEMU's emulator" },
};

/* In the order of perf's numbers. */
static const char *const caches[] = { "L1-dcache", "L1-icache", "LLC", "dTLB",
				      "iTLB",	   "branch",	"node" };
static const char *const cache_accesses[][2] = {
	{ "loads", "load-misses" },
	{ "stores", "store-misses" },
	{ "prefetches", "prefetch-misses" },
};

#define CACHE_EVENTS (G_N_ELEMENTS(caches) * G_N_ELEMENTS(cache_accesses) * 2)

static char *cache_event(size_t index, uint64_t *config)
{
	size_t result = index % 2, access = index / 2 % 3, cache = index / 6;

	*config = cache | access << 8 | result << 16;
	return g_strdup_printf("%s-%s", caches[cache], cache_accesses[access][result]);
}

static bool parse_generic(const char *name, struct event_name *parsed)
{
	for (size_t i = 0; i < G_N_ELEMENTS(generics); i++) {
		const struct generic *generic = &generics[i];

		if (g_ascii_strcasecmp(name, generic->name) != 0 &&
		    (!generic->alias || g_ascii_strcasecmp(name, generic->alias) != 0))
			continue;
		parsed->source = generic->source;
		parsed->attr.type =
			generic->source == EVENT_HARDWARE ? PERF_TYPE_HARDWARE : PERF_TYPE_SOFTWARE;
		parsed->attr.config = generic->config;
		parsed->measures_time = generic->source != EVENT_HARDWARE ||
					strcmp(generic->name, "cycles") == 0 ||
					strcmp(generic->name, "ref-cycles") == 0;
		return true;
	}
	return false;
}

static bool parse_exact(const char *name, struct event_name *parsed)
{
	for (size_t i = 0; i < G_N_ELEMENTS(exacts); i++) {
		if (g_ascii_strcasecmp(name, exacts[i].name) == 0 ||
		    g_ascii_strcasecmp(name, exacts[i].alias ?: exacts[i].name) == 0) {
			parsed->source = exacts[i].source;
			parsed->probe = exacts[i].probe;
			parsed->canonical = exacts[i].name;
			return true;
		}
	}
	return false;
}

/* Only the kernel can tell whether it has these. */
static bool parse_probe(const char *name, struct event_name *parsed)
{
	if (g_str_has_prefix(name, EVENT_PROBE_PREFIX) && name[strlen(EVENT_PROBE_PREFIX)])
		parsed->probe = PROBE_FUNCTION;
	else if (g_regex_match_simple("^[a-z][-a-z0-9_]*:[A-Za-z0-9_]{3,}$", name,
				      G_REGEX_DOLLAR_ENDONLY, 0))
		parsed->probe = PROBE_TRACEPOINT;
	parsed->source = parsed->probe ? EVENT_PROBE : parsed->source;
	return parsed->probe;
}

static bool parse_cache(const char *name, struct perf_event_attr *attr)
{
	for (size_t i = 0; i < CACHE_EVENTS; i++) {
		uint64_t config;
		g_autofree char *candidate = cache_event(i, &config);

		if (g_ascii_strcasecmp(name, candidate) == 0) {
			attr->type = PERF_TYPE_HW_CACHE;
			attr->config = config;
			return true;
		}
	}
	return false;
}

static bool parse_raw(const char *name, struct perf_event_attr *attr)
{
	guint64 config;

	if (name[0] != 'r' ||
	    !g_ascii_string_to_unsigned(name + 1, 16, 0, UINT64_MAX, &config, NULL))
		return false;
	attr->type = PERF_TYPE_RAW;
	attr->config = config;
	return true;
}

static void offer_name(void *nearest, const char *group, const char *name, const char *description)
{
	text_nearest_offer(nearest, name);
}

/* Cuts the modifiers off @name. */
static void take_modifiers(char *name, struct event_name *parsed)
{
	char *colon;

	while ((colon = strrchr(name, ':')) && colon[1] && !colon[1 + strspn(colon + 1, "uk")]) {
		parsed->user |= strchr(colon, 'u') != NULL;
		parsed->kernel |= strchr(colon, 'k') != NULL;
		*colon = '\0';
	}
	if (!parsed->user && !parsed->kernel)
		parsed->user = parsed->kernel = true;
}

bool event_name_parse(const char *name, struct event_name *parsed, GError **error)
{
	g_autofree char *bare = g_strdup(name);
	struct text_nearest nearest = { .wanted = bare };

	*parsed =
		(struct event_name){ .source = EVENT_HARDWARE, .attr.size = sizeof(parsed->attr) };
	take_modifiers(bare, parsed);
	if (parse_generic(bare, parsed) || parse_exact(bare, parsed) ||
	    parse_cache(bare, &parsed->attr) || parse_raw(bare, &parsed->attr) ||
	    event_models_parse(bare, &parsed->attr) || parse_probe(bare, parsed))
		return true;
	event_names_each(true, offer_name, &nearest);
	if (nearest.name[0])
		return fail(
			error,
			"unknown event '%s'\nDid you mean '%s'? 'tprof-vm list' shows them all.%s",
			name, nearest.name, event_models_absence);
	return fail(error, "unknown event '%s'\n'tprof-vm list' shows the events.%s", name,
		    event_models_absence);
}

void event_name_set_counting(struct event_name *name)
{
	struct perf_event_attr *attr = &name->attr;
	bool hardware = name->source == EVENT_HARDWARE;

	attr->read_format = PERF_FORMAT_TOTAL_TIME_ENABLED | PERF_FORMAT_TOTAL_TIME_RUNNING;
	attr->disabled = 1;
	attr->exclude_guest = attr->exclude_hv = 0;
	attr->exclude_host = hardware;
	/* A software event would apply these to the host's registers; the sampler filters. */
	attr->exclude_user = hardware && !name->user;
	attr->exclude_kernel = hardware && !name->kernel;
}

void event_names_each(bool models, event_name_visitor *visit, void *context)
{
	for (size_t i = 0; i < G_N_ELEMENTS(generics); i++)
		visit(context, generics[i].source == EVENT_HARDWARE ? "hardware" : "time",
		      generics[i].name, generics[i].description);
	for (size_t i = 0; i < G_N_ELEMENTS(exacts); i++)
		visit(context, "exact", exacts[i].name, exacts[i].description);
	for (size_t i = 0; i < CACHE_EVENTS; i++) {
		uint64_t config;
		g_autofree char *name = cache_event(i, &config);

		visit(context, "cache", name, "");
	}
	if (models)
		event_models_each(visit, context);
}
