#include "host/qemu/qmp.h"

#include <sys/socket.h>

#include "base/error.h"
#include "base/owned.h"

#define MAX_LINE (16 * MIB)

void qmp_init(struct qmp *qmp, int fd)
{
	*qmp = (struct qmp){ fd, g_string_new(NULL) };
}

void qmp_clear(struct qmp *qmp)
{
	if (qmp->input)
		g_string_free(g_steal_pointer(&qmp->input), true);
}

bool qmp_send(const struct qmp *qmp, json_object *message, int passed_fd)
{
	g_autofree char *line = g_strconcat(
		json_object_to_json_string_ext(message, JSON_C_TO_STRING_PLAIN), "\n", NULL);
	_Alignas(struct cmsghdr) char room[CMSG_SPACE(sizeof(int))] = "";
	struct iovec text = { line, strlen(line) };
	struct msghdr header = { .msg_iov = &text, .msg_iovlen = 1 };

	if (passed_fd >= 0) {
		const struct cmsghdr rights = { CMSG_LEN(sizeof(int)), SOL_SOCKET, SCM_RIGHTS };

		memcpy(room, &rights, sizeof(rights));
		memcpy(room + CMSG_LEN(0), &passed_fd, sizeof(passed_fd));
		header.msg_control = room;
		header.msg_controllen = sizeof(room);
	}
	return TEMP_FAILURE_RETRY(sendmsg(qmp->fd, &header, MSG_NOSIGNAL)) == (ssize_t)text.iov_len;
}

json_object *qmp_receive(struct qmp *qmp, bool wait)
{
	GString *input = qmp->input;
	json_object *message;
	char *end;

	for (size_t searched = 0;
	     !(end = memchr(input->str + searched, '\n', input->len - searched));) {
		char part[16384];
		ssize_t size = TEMP_FAILURE_RETRY(
			recv(qmp->fd, part, sizeof(part), wait ? 0 : MSG_DONTWAIT));

		if (size <= 0 || input->len > MAX_LINE)
			return NULL;
		searched = input->len;
		g_string_append_len(input, part, size);
	}
	*end = '\0';
	message = json_tokener_parse(input->str);
	g_string_erase(input, 0, end + 1 - input->str);
	return message;
}

json_object *qmp_request(const char *command, ...)
{
	json_object *request = json_object_new_object(), *arguments;
	va_list pairs;

	json_set_string(request, "execute", command);
	arguments = json_add_object(request, "arguments");
	va_start(pairs, command);
	for (const char *key; (key = va_arg(pairs, const char *));)
		json_set_string(arguments, key, va_arg(pairs, const char *));
	va_end(pairs);
	return request;
}

json_object *qmp_check_reply(json_object *reply, GError **error)
{
	g_autoptr(json_object) owned = reply;

	if (!reply)
		return fail_null(error, QMP_SILENCE);
	if (json_get(reply, "/error"))
		return fail_null(error, "%s", json_get_string(reply, "/error/desc"));
	return g_steal_pointer(&owned);
}

json_object *qmp_call(struct qmp *qmp, json_object *request, int passed_fd, GError **error)
{
	g_autoptr(json_object) owned = request;
	json_object *message = NULL;
	bool sent = qmp_send(qmp, owned, passed_fd);

	while (sent && (message = qmp_receive(qmp, true)) &&
	       (json_get(message, "/event") || json_get(message, "/QMP")))
		json_object_put(message);
	return qmp_check_reply(message, error);
}

bool qmp_greet(struct qmp *qmp)
{
	g_autoptr(json_object) greeting = qmp_receive(qmp, true);
	g_autoptr(json_object) reply = NULL;

	if (json_get(greeting, "/QMP"))
		reply = qmp_call(qmp, qmp_request("qmp_capabilities", NULL), -1, NULL);
	return reply;
}
