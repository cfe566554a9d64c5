#include "host/attach/kallsyms.h"

#include <poll.h>

#include "base/error.h"
#include "host/guest/channel.h"
#include "host/helpers/guardian/guardian.h"

#define MAX_SIZE (32 * MIB)
#define PIECE_SIZE MIB /* libvirt takes 4 MiB in one answer */
#define AGENT_TIMEOUT_MS 30000

static json_object *call_agent(struct domain *domain, json_object *request, GError **error)
{
	json_object *wrapper = qmp_request(GUARDIAN_AGENT, NULL);

	json_object_object_add(json_get(wrapper, "/arguments"), "request", request);
	return domain_call(domain, wrapper, error);
}

static json_object *file_request(const char *command, uint64_t handle, uint64_t count)
{
	json_object *request = qmp_request(command, NULL);

	json_set_number(json_get(request, "/arguments"), "handle", handle);
	if (count)
		json_set_number(json_get(request, "/arguments"), "count", count);
	return request;
}

static bool read_file(struct domain *domain, uint64_t handle, GString *text, GError **error)
{
	for (size_t pieces = 0; pieces <= MAX_SIZE / PIECE_SIZE; pieces++) {
		g_autoptr(json_object) reply = call_agent(
			domain, file_request("guest-file-read", handle, PIECE_SIZE), error);
		g_autofree guchar *piece = NULL;
		gsize size;

		if (!reply)
			return false;
		piece = g_base64_decode(json_get_string(reply, "/return/buf-b64"), &size);
		g_string_append_len(text, (const char *)piece, (gssize)size);
		if (!size || json_object_get_boolean(json_get(reply, "/return/eof")))
			return true;
	}
	return fail(error, "it is too long");
}

char *kallsyms_from_qemu_agent(struct domain *domain, GError **error)
{
	g_autoptr(GError) failure = NULL;
	g_autoptr(json_object) opened = call_agent(
		domain, qmp_request("guest-file-open", "path", "/proc/kallsyms", NULL), &failure);
	g_autoptr(GString) text = g_string_new(NULL);

	if (opened) {
		read_file(domain, json_get_number(opened, "/return"), text, &failure);
		json_object_put(call_agent(
			domain,
			file_request("guest-file-close", json_get_number(opened, "/return"), 0),
			NULL));
	}
	if (failure)
		return fail_null(error,
				 "cannot read /proc/kallsyms through qemu-guest-agent: %s\n"
				 "Start it in the guest, or leave --qemu-agent out.",
				 failure->message);
	return g_string_free(g_steal_pointer(&text), false);
}

char *kallsyms_from_agent(int fd, GError **error)
{
	const struct agent_wants wants = { .flags = AGENT_WANT_KALLSYMS };
	g_autofree struct channel *channel = g_new0(struct channel, 1);
	g_autoptr(GString) text = g_string_new(NULL);
	struct channel_message message;

	channel->fd = fd;
	for (size_t rounds = 0; rounds < MAX_SIZE && text->len < MAX_SIZE &&
				poll(&(struct pollfd){ fd, POLLIN, 0 }, 1, AGENT_TIMEOUT_MS) > 0 &&
				channel_fill(channel);
	     rounds++) {
		while (channel_next(channel, &message)) {
			channel_send(channel, MESSAGE_REPLY, &wants,
				     message.type == MESSAGE_AGENT_POLL ? sizeof(wants) : 0);
			if (message.type == MESSAGE_AGENT_TEXT)
				g_string_append_len(text, (const char *)message.payload.data,
						    (gssize)message.payload.size);
			if (message.type == MESSAGE_AGENT_END)
				return g_string_free(g_steal_pointer(&text), false);
		}
	}
	return fail_null(
		error,
		"the agent did not send /proc/kallsyms\n"
		"Run tprof-agent in the guest, whose second serial port must be that socket.");
}
