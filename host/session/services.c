#include "host/session/services.h"

#include "base/encode.h"
#include "base/error.h"
#include "base/text.h"
#include "host/sample/supplied.h"

#define MAX_LISTING (32 * MIB)

static bool list_modules(struct services *services, const struct channel_message *request,
			 GByteArray *reply, GError **error)
{
	g_autoptr(GPtrArray) order = g_ptr_array_new_with_free_func(g_free);
	g_autofree char *name = channel_text(request);

	if (!module_tree_resolve(services->modules, name, order, error))
		return false;
	for (guint i = 0; i < order->len; i++)
		encode_string(reply, order->pdata[i]);
	return true;
}

static bool read_module(struct services *services, const struct channel_message *request,
			GByteArray *reply, GError **error)
{
	struct cursor cursor = { .bytes = request->payload };
	uint64_t offset = cursor_uint(&cursor, sizeof(uint32_t));
	struct bytes rest = cursor_bytes(&cursor, cursor_left(&cursor)), module;
	g_autofree char *name = g_strndup(rest.size ? (const char *)rest.data : "", rest.size);

	if (!services->module || strcmp(name, services->module_name) != 0) {
		g_bytes_unref(services->module);
		g_free(services->module_name);
		services->module = module_tree_read(services->modules, name, error);
		services->module_name = g_steal_pointer(&name);
		if (!services->module)
			return false;
	}
	module = bytes_of(services->module);
	if (offset < module.size)
		encode_bytes(reply, module.data + offset,
			     MIN(module.size - offset, MESSAGE_MAX_PAYLOAD));
	else
		g_clear_pointer(&services->module, g_bytes_unref);
	return true;
}

/* With one note, however often the guest asks. */
static void give_up_tasks(struct services *services, const char *cause)
{
	if (sampler_give_up_calibration(services->sampler))
		text_add(services->notes, "samples have no tasks: %s", cause);
}

static bool tell_wants(struct services *services, const struct channel_message *request,
		       GByteArray *reply, GError **error)
{
	const struct codemap *map = sampler_codemap(services->sampler);
	struct agent_wants wants = supplied_take_wants(map->supplied);

	if (!map->kernel->symtab->functions->len && !services->has_kallsyms)
		wants.flags |= AGENT_WANT_KALLSYMS;
	if (!sampler_knows_tasks(services->sampler))
		wants.flags |= AGENT_WANT_TASK;
	/* A kernel that never shows the task is not stopped for ever. */
	if (!(wants.flags & AGENT_WANT_TASK))
		services->looks_left = 0;
	else if (services->looks_left && !--services->looks_left)
		give_up_tasks(services, "the agent's thread was not found\nGive the kernel's debug "
					"data with --vmlinux.");
	encode_bytes(reply, &wants, sizeof(wants));
	return true;
}

static bool take_text(struct services *services, const struct channel_message *request,
		      GByteArray *reply, GError **error)
{
	if (services->listing->len > MAX_LISTING)
		return fail(error, "the listing is too long");
	encode_bytes(services->listing, request->payload.data, request->payload.size);
	return true;
}

static bool take_kallsyms(struct services *services, char *text, GError **error)
{
	struct codemap *map = sampler_codemap(services->sampler);
	struct code *core;

	if (services->has_kallsyms || map->kernel->symtab->functions->len)
		return fail(error, "the host has the kernel's symbols");
	services->has_kallsyms = true;
	core = supplied_core(map->kernel, text, error);
	if (!core)
		return false;
	codemap_set_core(map, core, false);
	g_ptr_array_add(services->notes, g_strdup("the kernel's symbols come from the agent"));
	return true;
}

static bool take_listing(struct services *services, const struct channel_message *request,
			 GByteArray *reply, GError **error)
{
	struct supplied *supplied = sampler_config(services->sampler)->supplied;
	uint64_t kind = bytes_uint(request->payload, offsetof(struct agent_listing, kind), 4);
	uint64_t pid = bytes_uint(request->payload, offsetof(struct agent_listing, pid), 4);
	g_autoptr(GByteArray) listing = services->listing;
	char *text;

	services->listing = g_byte_array_new();
	if (listing->len > MAX_LISTING)
		return fail(error, "the listing is too long");
	encode_string(listing, "");
	text = (char *)listing->data;
	if (kind == AGENT_LISTING_KALLSYMS)
		return take_kallsyms(services, text, error);
	if (kind == AGENT_LISTING_MODULES)
		supplied_set_modules(supplied, text);
	else
		supplied_set_maps(supplied, (uint32_t)pid, text);
	return true;
}

static bool seek_task(struct services *services, const struct channel_message *request,
		      GByteArray *reply, GError **error)
{
	struct agent_task given;
	struct calibration_task calibration_task;

	if (request->payload.size != sizeof(given)) {
		give_up_tasks(services, "the agent is of another version\nRun the tprof-agent that "
					"came with this tprof-vm.");
		return fail(error, "the agent is of another version");
	}
	memcpy(&given, request->payload.data, sizeof(given));
	calibration_task =
		(struct calibration_task){ { .pid = given.pid, .tid = given.tid }, given.gs_base };
	memcpy(calibration_task.task.name, given.name, sizeof(calibration_task.task.name));
	sampler_calibrate(services->sampler, &calibration_task);
	services->looks_left = AGENT_CALIBRATION_POLLS;
	return true;
}

static const struct {
	bool (*answer)(struct services *services, const struct channel_message *request,
		       GByteArray *reply, GError **error);
	bool is_for_agent; /* and not for modprobe */
} table[MESSAGE_REPLY] = {
	[MESSAGE_MODULE_LIST] = { list_modules, false },
	[MESSAGE_MODULE_READ] = { read_module, false },
	[MESSAGE_AGENT_POLL] = { tell_wants, true },
	[MESSAGE_AGENT_TEXT] = { take_text, true },
	[MESSAGE_AGENT_END] = { take_listing, true },
	[MESSAGE_AGENT_TASK] = { seek_task, true },
};

static bool check_offered(const struct services *services, bool is_for_agent, GError **error)
{
	if (!is_for_agent)
		return services->modules || fail(error, "the host has no modules for this guest");
	return (services->sampler && sampler_config(services->sampler)->supplied) ||
	       fail(error, "the host was not started with --agent");
}

bool services_answer(struct services *services, const struct channel *channel,
		     const struct channel_message *request)
{
	g_autoptr(GByteArray) reply = g_byte_array_new();
	g_autoptr(GError) error = NULL;

	if (!table[request->type].answer)
		return false;
	if (check_offered(services, table[request->type].is_for_agent, &error))
		table[request->type].answer(services, request, reply, &error);
	if (error)
		channel_send(channel, MESSAGE_REFUSAL, error->message, strlen(error->message));
	else
		channel_send(channel, MESSAGE_REPLY, reply->data, reply->len);
	return true;
}

void services_init(struct services *services, struct module_tree *modules, struct sampler *sampler,
		   GPtrArray *notes)
{
	*services = (struct services){
		.modules = modules,
		.sampler = sampler,
		.notes = notes,
		.listing = g_byte_array_new(),
	};
}

void services_clear(struct services *services)
{
	g_free(services->module_name);
	g_bytes_unref(services->module);
	g_byte_array_unref(services->listing);
}
