#include "host/helpers/guardian/guardian.h"

#include <fcntl.h>
#include <poll.h>
#include <signal.h>
#include <sys/mman.h>
#include <sys/prctl.h>

#include "base/error.h"
#include "base/owned.h"
#include "host/helpers/guardian/stub.h"

#define WATCH_INTERVAL_MS 200

struct guardian {
	const char *domain;
	const char *uri;
	struct monitor *monitor;
	struct stub stub;
};

static json_object *empty_reply(void)
{
	return json_tokener_parse("{\"return\": {}}");
}

static json_object *open_domain(struct guardian *guardian, GError **error)
{
	struct monitor *monitor =
		g_str_has_prefix(guardian->domain, MONITOR_QMP_PREFIX) ?
			monitor_open_qmp(guardian->domain + strlen(MONITOR_QMP_PREFIX), error) :
			monitor_open_libvirt(guardian->uri, guardian->domain, error);
	json_object *reply;

	guardian->monitor = guardian->stub.monitor = monitor;
	if (!monitor)
		return NULL;
	reply = empty_reply();
	json_set_string(json_get(reply, "/return"), "name", monitor->name);
	json_set_string(json_get(reply, "/return"), "uuid", monitor->uuid);
	json_set_number(json_get(reply, "/return"), "kvm", monitor->kvm);
	return reply;
}

static json_object *open_stub(struct stub *stub, GError **error)
{
	OWNED_FD peer = GUARDIAN_FD_STUB_PEER;
	json_object *reply;

	if (!stub_open(stub, peer, GUARDIAN_FD_STUB_SPARE, error))
		return NULL;
	reply = empty_reply();
	json_set_number(json_get(reply, "/return"), "spare", stub->fd == GUARDIAN_FD_STUB_SPARE);
	return reply;
}

static json_object *execute(struct guardian *guardian, json_object *request, GError **error)
{
	const char *command = json_get_string(request, "/execute");
	struct monitor *monitor = guardian->monitor;

	if (!monitor)
		return open_domain(guardian, error);
	if (strcmp(command, GUARDIAN_CHECK_PAUSES) == 0)
		return !monitor->check_pauses || monitor->check_pauses(monitor, error) ?
			       empty_reply() :
			       NULL;
	if (strcmp(command, GUARDIAN_OPEN_STUB) == 0)
		return open_stub(&guardian->stub, error);
	if (strcmp(command, GUARDIAN_AGENT) != 0)
		return monitor->call(monitor, json_object_get(request), -1, error);
	if (!monitor->call_agent)
		return fail_null(error, "only libvirt knows where the agent's channel is");
	return monitor->call_agent(monitor,
				   json_object_get(json_get(request, "/arguments/request")), error);
}

/* Returns false once the client has gone. */
static bool serve_request(struct guardian *guardian, struct qmp *client)
{
	g_autoptr(json_object) request = qmp_receive(client, true);
	g_autoptr(json_object) reply = NULL;
	g_autoptr(GError) error = NULL;

	if (!request)
		return false;
	reply = execute(guardian, request, &error);
	if (!reply && error) {
		reply = json_object_new_object();
		json_set_string(json_add_object(reply, "error"), "desc", error->message);
	}
	return qmp_send(client, reply, -1);
}

static void serve(struct guardian *guardian)
{
	struct pollfd waits[] = { { GUARDIAN_FD_CLIENT, POLLIN, 0 }, { -1, POLLIN, 0 } };
	bool has_events = true;
	struct qmp client;

	qmp_init(&client, GUARDIAN_FD_CLIENT);
	do {
		waits[1].fd = guardian->monitor && has_events ? guardian->monitor->event_fd : -1;
		poll(waits, G_N_ELEMENTS(waits), WATCH_INTERVAL_MS);
		if (waits[1].revents && guardian->monitor)
			has_events = guardian->monitor->drain(guardian->monitor);
		stub_watch(&guardian->stub);
	} while (!waits[0].revents || serve_request(guardian, &client));
	qmp_clear(&client);
}

int main(int argc, char **argv)
{
	static const int ignored[] = { SIGHUP, SIGINT, SIGQUIT, SIGTERM, SIGPIPE, SIGTSTP };
	struct guardian guardian = { .stub.fd = GUARDIAN_FD_STUB };

	guardian.stub.pauses =
		mmap(NULL, sizeof(struct pauses), PROT_READ, MAP_SHARED, GUARDIAN_FD_PAUSES, 0);
	if (argc < 2 || guardian.stub.pauses == MAP_FAILED)
		return 2;
	guardian.domain = argv[1];
	guardian.uri = argv[2];
	/* A signal for tprof-vm, by name or by group, must leave us to clean up after it. */
	prctl(PR_SET_NAME, "vm-guardian");
	for (size_t i = 0; i < G_N_ELEMENTS(ignored); i++)
		signal(ignored[i], SIG_IGN);
	/* libvirt may start a session daemon, which must not hold our sockets open. */
	for (int fd = GUARDIAN_FD_CLIENT; fd <= GUARDIAN_FD_PAUSES + 1; fd++)
		fcntl(fd, F_SETFD, FD_CLOEXEC);
	serve(&guardian);
	stub_close(&guardian.stub);
	if (guardian.monitor)
		guardian.monitor->close(guardian.monitor);
	return 0;
}
