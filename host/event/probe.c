/* "probe:PLACE": the hits of a function's entry, of its returns, or of one instruction. */
#include "base/error.h"
#include "host/event/classes.h"
#include "symbols/debug/lines.h"

#define OFFSET_PATTERN "^(.+)\\+(0x[[:xdigit:]]{1,8}|0|[1-9]\\d{0,8})$"
#define LINE_PATTERN "^([-\\w./]+\\.[chS]):([1-9]\\d{0,8})$"
#define RETURN_SUFFIX "%return"

static bool matches(const char *pattern, const char *text)
{
	return g_regex_match_simple(pattern, text, G_REGEX_DOLLAR_ENDONLY | G_REGEX_RAW, 0);
}

/* Without its +OFFSET or %return. */
static char *function_of(const char *place)
{
	if (g_str_has_suffix(place, RETURN_SUFFIX))
		return g_strndup(place, strlen(place) - strlen(RETURN_SUFFIX));
	return matches(OFFSET_PATTERN, place) ?
		       g_strndup(place, (size_t)(strrchr(place, '+') - place)) :
		       g_strdup(place);
}

static bool add_line(const struct probe_event *event, struct rules *rules, const char *place,
		     GError **error)
{
	const struct kernel *kernel = rules->kernel;
	const char *colon = strrchr(place, ':');
	g_autofree char *file = g_strndup(place, (size_t)(colon - place));
	g_autoptr(GArray) addresses = NULL;
	guint before = rules->rules->len;

	if (!kernel->debug_path)
		return fail(error,
			    "cannot probe '%s': this kernel has no lines\nGive --vmlinux with "
			    "debug data.",
			    place);
	addresses = lines_find(kernel->debug_path, file, (int)g_ascii_strtoll(colon + 1, NULL, 10));
	for (guint i = 0; i < addresses->len; i++) {
		uint64_t address = g_array_index(addresses, uint64_t, i);
		const struct function *function = symtab_function_at(kernel->symtab, address);
		g_autofree char *name = NULL;
		struct rule *rule;

		if (!function || address < function->address)
			continue;
		name = g_strconcat("vmlinux:", symtab_function_name(kernel->symtab, function),
				   NULL);
		rule = rules_add(rules, event, place, name);
		rule->link_address = function->address;
		rule->offset = address - function->address;
	}
	return rules->rules->len > before ||
	       fail(error,
		    "cannot probe '%s': no statement of the kernel starts on that line\n"
		    "'tprof-vm annotate' shows a function's lines. In a module, use "
		    "FUNCTION+OFFSET.",
		    place);
}

static bool add_rules(const struct probe_event *event, struct rules *rules, GError **error)
{
	const char *place = event->name + strlen(PROBE_PREFIX);
	g_autofree char *function = function_of(place);
	const char *rest = place + strlen(function);

	if (matches(LINE_PATTERN, place))
		return add_line(event, rules, place, error);
	rules_add(rules, event, place, function)->offset =
		*rest == '+' ? g_ascii_strtoull(rest + 1, NULL, 0) : 0;
	return true;
}

static void hit_entry(struct probe_event *event, struct sampler_vcpu *vcpu, const struct site *site)
{
	struct sample sample;

	sample_init(&sample, SAMPLE_KERNEL);
	signature_read(site->signature, &vcpu->memory, vcpu->regs, &sample.fields);
	signature_read_registers(vcpu->regs, &sample.fields);
	probe_event_emit(event, vcpu, &sample, (struct capture){ .extent = CAPTURE_STACK });
}

static void hit_instruction(struct probe_event *event, struct sampler_vcpu *vcpu,
			    const struct site *site)
{
	probe_event_count(event, vcpu, (struct capture){ CAPTURE_STACK, .gva = site->gva });
}

static uint64_t end_call(struct probe_event *event, const struct timed_call *call,
			 struct values *fields)
{
	if (call->vcpu)
		signature_read_result(call->site->signature, &call->vcpu->memory, call->vcpu->regs,
				      fields);
	return call->vcpu != NULL;
}

/* The signature of the site at @index, if that is one of the event's. */
static const struct signature *signature_at(const struct probe_event *event, guint index)
{
	const struct site *site = event->sites->all->pdata[index];

	return site->events >> event->number & 1 ? site->signature : NULL;
}

void probe_list_arguments(const struct probe_event *event, GHashTable *names)
{
	struct values registers = { .size = 0 };
	struct cursor cursor;

	signature_read_registers(&(struct regs){ 0 }, &registers);
	cursor = (struct cursor){ .bytes = values_bytes(&registers) };
	for (struct value value; value_next(&cursor, &value);)
		g_hash_table_add(names, g_strdup(value.name));
	for (guint i = 0; i < event->sites->all->len; i++) {
		const struct signature *signature = signature_at(event, i);

		for (unsigned j = 0; signature && j < signature->count; j++)
			g_hash_table_add(names, g_strdup(signature->arguments[j].name));
	}
}

static void list_result(const struct probe_event *event, GHashTable *names)
{
	for (guint i = 0; i < event->sites->all->len; i++)
		if (signature_at(event, i) && signature_at(event, i)->result.size)
			g_hash_table_add(names, g_strdup(SIGNATURE_RESULT));
}

static const struct event_class entry_class = { .unit = "events",
						PROBED(TRAIT_ENTRIES, .add_rules = add_rules,
						       .needs_signatures = true, .hit = hit_entry,
						       .list_fields = probe_list_arguments) };

static const struct event_class return_class = {
	.unit = "events",
	PROBED(TRAIT_RETURNS, .add_rules = add_rules, .needs_tasks = true, .needs_signatures = true,
	       .end_call = end_call, .list_fields = list_result)
};

static const struct event_class instruction_class = {
	.unit = "events", PROBED(0, .add_rules = add_rules, .hit = hit_instruction)
};

bool probe_check_pattern(const char *pattern, GError **error)
{
	/* A name of Rust's, as it is printed, has "::" and any other sign. */
	if (matches("^([-\\w*?]+:)?[A-Za-z_*?.$][\\w*?.$]*$|^[^%\\n]+::[^%\\n]+$", pattern))
		return true;
	return fail(error,
		    "cannot probe '%s': it is not FUNCTION or MODULE:FUNCTION\n"
		    "The wildcards are * and ?. Only '-e probe:' also takes FUNCTION%%return, "
		    "FUNCTION+OFFSET and FILE:LINE.",
		    pattern);
}

const struct event_class *probe_class_of(const char *place, GError **error)
{
	g_autofree char *function = function_of(place);
	char next = place[strlen(function)];

	if (matches(LINE_PATTERN, place))
		return &instruction_class;
	if (!probe_check_pattern(function, error))
		return NULL;
	return next == '+' ? &instruction_class : next == '%' ? &return_class : &entry_class;
}
