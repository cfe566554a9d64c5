#include "host/event/names.h"

#include "base/error.h"
#include "base/number.h"
#include "base/text.h"

static const char *const by_time[] = { "timer", "cpu-clock", NULL };

#define CLOCK(id) \
	.unit = "ns", .need = NEED_COUNTERS, .stand_ins = by_time, .config = PERF_COUNT_SW_##id
#define COUNTER .unit = "events", .need = NEED_COUNTERS, .hardware = true
#define GENERIC(id) COUNTER, .config = PERF_COUNT_HW_##id
#define FREQUENT(id) GENERIC(id), .least_period = 1000

static const struct event_class sampled_classes[] = {
	{ "timer", "time, by a jittered timer; works everywhere", "ns", NEED_TIMER, TRAIT_TIMER,
	  .stand_ins = by_time },
	{ "cpu-clock", "time, by the host's perf clock", CLOCK(CPU_CLOCK) },
	{ "task-clock", "the same, by the thread's clock", CLOCK(TASK_CLOCK) },
	{ "cycles", "CPU cycles", .alias = "cpu-cycles", FREQUENT(CPU_CYCLES),
	  .stand_ins = by_time },
	{ "ref-cycles", "cycles at the base frequency", FREQUENT(REF_CPU_CYCLES),
	  .stand_ins = by_time },
	{ "bus-cycles", "bus cycles", FREQUENT(BUS_CYCLES) },
	{ "instructions", "retired instructions", FREQUENT(INSTRUCTIONS) },
	{ "branches", "retired branches", .alias = "branch-instructions",
	  FREQUENT(BRANCH_INSTRUCTIONS) },
	{ "branch-misses", "mispredicted branches", GENERIC(BRANCH_MISSES) },
	{ "cache-references", "last-level cache accesses", GENERIC(CACHE_REFERENCES) },
	{ "cache-misses", "last-level cache misses", GENERIC(CACHE_MISSES) },
	{ "stalled-cycles-frontend", "cycles with nothing to issue",
	  .alias = "idle-cycles-frontend", FREQUENT(STALLED_CYCLES_FRONTEND) },
	{ "stalled-cycles-backend", "cycles with nothing retired", .alias = "idle-cycles-backend",
	  FREQUENT(STALLED_CYCLES_BACKEND) },
};

static const struct event_class *const exact_classes[] = {
	&page_faults_class,
	&context_switches_class,
	&off_cpu_class,
	&wakeups_class,
	&contention_class,
	&calls_class,
	&latency_class,
	&graph_class,
	&(const struct event_class){ "vm-exits", "exits from the guest; needs KVM", "events",
				     NEED_EXITS, TRAIT_HITS | TRAIT_EXITS, .exact = true },
	&(const struct event_class){ "tcg-instructions",
				     "every instruction, counted by QEMU's emulator", "events",
				     NEED_INSTRUCTION_CLOCK, TRAIT_REPEATABLE | TRAIT_EXACT_SELF,
				     .exact = true, .alone = true },
};

const struct event_class event_class_counter = { COUNTER };

/* Those that have a name of their own, in the order of 'tprof-vm list'. NULL after the last. */
static const struct event_class *class_at(size_t index)
{
	if (index < G_N_ELEMENTS(sampled_classes))
		return &sampled_classes[index];
	index -= G_N_ELEMENTS(sampled_classes);
	return index < G_N_ELEMENTS(exact_classes) ? exact_classes[index] : NULL;
}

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

static bool parse_class(const char *name, struct event_name *parsed)
{
	const struct event_class *row;

	for (size_t i = 0; (row = class_at(i)); i++) {
		if (g_ascii_strcasecmp(name, row->name) != 0 &&
		    g_ascii_strcasecmp(name, row->alias ?: row->name) != 0)
			continue;
		parsed->class = row;
		parsed->modelled = modelled_find(row->name);
		parsed->attr.type = row->hardware ? PERF_TYPE_HARDWARE : PERF_TYPE_SOFTWARE;
		parsed->attr.config = row->config;
		return true;
	}
	return false;
}

/* Only the kernel can tell whether it has the tracepoint. */
static bool parse_tracepoint(const char *name, struct event_name *parsed)
{
	parsed->class = &tracepoint_class;
	return g_regex_match_simple("^([-\\w]{1,64}:)?[a-z0-9*?][-\\w*?]{0,63}:(\\w{3,128}|[\\w*?]{"
				    "0,64}[*?][\\w*?]{0,64})$",
				    name, G_REGEX_DOLLAR_ENDONLY | G_REGEX_RAW, 0);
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

static bool parse_modelled(const char *name, struct event_name *parsed)
{
	if (!g_str_has_prefix(name, MODELLED_PREFIX) ||
	    !(parsed->modelled = modelled_find(name + strlen(MODELLED_PREFIX))))
		return false;
	if (!parse_class(parsed->modelled->name, parsed))
		parsed->attr.type = PERF_TYPE_MAX;
	parsed->class = &modelled_class;
	return true;
}

static bool parse_raw(const char *name, struct perf_event_attr *attr)
{
	uint64_t config;

	if (name[0] != 'r' || !number_parse_whole(name + 1, 16, 0, UINT64_MAX, &config))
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

	while ((colon = strrchr(name, ':')) && colon[1] && !colon[1 + strspn(colon + 1, "ukpP")] &&
	       (colon == name || colon[-1] != ':')) {
		parsed->precise |= strchr(colon, 'p') != NULL;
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

	*parsed = (struct event_name){ .class = &event_class_counter,
				       .attr.size = sizeof(parsed->attr) };
	take_modifiers(bare, parsed);
	parsed->modelled = modelled_find(bare);
	if (g_str_has_prefix(bare, PROBE_PREFIX) && bare[strlen(PROBE_PREFIX)])
		return (parsed->class = probe_class_of(bare + strlen(PROBE_PREFIX), error));
	if (parse_class(bare, parsed) || parse_cache(bare, &parsed->attr) ||
	    parse_modelled(bare, parsed) || parse_raw(bare, &parsed->attr) ||
	    event_models_parse(bare, &parsed->attr) || parse_tracepoint(bare, parsed))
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
	bool hardware = name->class->hardware;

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
	const struct event_class *row;

	for (size_t i = 0; (row = class_at(i)); i++)
		visit(context,
		      row->exact    ? "exact" :
		      row->hardware ? "hardware" :
				      "time",
		      row->name, row->description);
	for (size_t i = 0; i < CACHE_EVENTS; i++) {
		uint64_t config;
		g_autofree char *name = cache_event(i, &config);

		visit(context, "cache", name, "");
	}
	for (const struct modelled_event *event = modelled_events; event->name; event++) {
		g_autofree char *name = g_strconcat(MODELLED_PREFIX, event->name, NULL);

		visit(context, "model", name, "");
	}
	if (models)
		event_models_each(visit, context);
}
