#include "host/helpers/guardian/stub.h"

#include <errno.h>
#include <linux/sockios.h>
#include <sys/ioctl.h>
#include <sys/socket.h>
#include <sys/un.h>
#include <unistd.h>

#include "base/clock.h"
#include "base/error.h"
#include "host/helpers/guardian/chardevs.h"
#include "host/qemu/gdb.h"

/* QEMU refuses a second chardev of one name, so this is also the lock against another tprof-vm. */
#define CHARDEV "tprof-vm"

#define RIVAL_WAIT_NS (3 * NS_PER_S)
#define LONGEST_PAUSE_NS NS_PER_S
#define CLEANUP_TIMEOUT_NS (60 * NS_PER_S)

static bool command(const struct stub *stub, json_object *request, int passed_fd, GError **error)
{
	g_autoptr(json_object) reply =
		stub->monitor->call(stub->monitor, request, passed_fd, error);

	return reply;
}

static char *set_server(const struct stub *stub, const char *device, GError **error)
{
	g_autofree char *line = g_strconcat("gdbserver ", device, NULL);
	g_autoptr(json_object) reply = stub->monitor->call(
		stub->monitor, qmp_request("human-monitor-command", "command-line", line, NULL), -1,
		error);

	return reply ? g_strdup(json_get_string(reply, "/return")) : NULL;
}

/* The server takes its chardev with it. A call is tried twice, as libvirtd may have restarted. */
static void remove_stub(const struct stub *stub, bool has_server)
{
	for (unsigned tries = 0; has_server && tries < 2; tries++) {
		g_autofree char *answer = set_server(stub, "none", NULL);

		has_server = !answer;
	}
	command(stub, qmp_request("chardev-remove", "id", CHARDEV, NULL), -1, NULL);
}

/* Ours would replace QEMU's one stub. The guardian of a run just killed needs a moment. */
static bool check_unused(const struct stub *stub, GError **error)
{
	const char *name = stub->monitor->name;

	for (uint64_t deadline_ns = clock_now_ns() + RIVAL_WAIT_NS;; g_usleep(50000)) {
		g_autoptr(json_object) reply = stub->monitor->call(
			stub->monitor, qmp_request("query-chardev", NULL), -1, error);
		const char *theirs = chardevs_find(reply, "gdb"),
			   *ours = chardevs_find(reply, CHARDEV);

		if (theirs && g_str_has_prefix(theirs, "disconnected:"))
			return fail(error,
				    "'%s' already has a gdb stub, waiting at %s\n"
				    "The monitor command 'gdbserver none' removes "
				    "it. " MONITOR_PAUSE_ADVICE,
				    name, theirs + strlen("disconnected:"));
		if (theirs)
			return fail(error,
				    "a debugger is attached to '%s', and is left "
				    "alone\n" MONITOR_PAUSE_ADVICE,
				    name);
		if (!ours)
			return reply && chardevs_check_no_stub(stub->monitor, reply, error);
		if (clock_now_ns() > deadline_ns)
			return fail(error, "another tprof-vm is attached to '%s'\nEnd it first.",
				    name);
		/* Its guardian was killed too. */
		if (g_str_has_prefix(ours, "disconnected:"))
			remove_stub(stub, true);
	}
}

static bool check_running(const struct stub *stub, GError **error)
{
	g_autoptr(json_object) reply =
		stub->monitor->call(stub->monitor, qmp_request("query-status", NULL), -1, error);
	const char *status = json_get_string(reply, "/return/status");

	if (!reply || strcmp(status, "running") == 0)
		return reply;
	return fail(
		error,
		"'%s' is not running: its state is '%s'\nResume it; tprof-vm leaves that to you.",
		stub->monitor->name, status);
}

/* It uses the descriptor that QEMU was sent or, given a @path, listens there. */
static bool add_chardev(struct stub *stub, const char *path, GError **error)
{
	g_autofree char *text = g_strdup_printf(
		"{'execute': 'chardev-add', 'arguments': {'id': '" CHARDEV "', "
		"'backend': {'type': 'socket', 'data': {%s}}}}",
		path ? "'server': true, 'wait': false, 'addr': {'type': 'unix', 'data': {}}" :
		       "'server': false, 'addr': {'type': 'fd', 'data': {'str': '" CHARDEV "'}}");
	json_object *request = json_tokener_parse(text);

	json_set_string(json_get(request, "/arguments/backend/data/addr/data"), "path", path);
	stub->has_chardev = command(stub, request, -1, error);
	if (!stub->has_chardev && !path)
		command(stub, qmp_request("closefd", "fdname", CHARDEV, NULL), -1, NULL);
	return stub->has_chardev;
}

/* A security module that keeps our socket from QEMU lets it listen beside its monitor. */
static bool add_by_path(struct stub *stub, int spare_fd, GError **error)
{
	g_autofree char *folder = chardevs_monitor_folder(stub->monitor);
	struct sockaddr_un address = { .sun_family = AF_UNIX };
	bool connected;

	if (!folder || g_snprintf(address.sun_path, sizeof(address.sun_path), "%s/gdb%08x", folder,
				  g_random_int()) >= (int)sizeof(address.sun_path))
		return fail(error,
			    "QEMU takes no socket from us, and has no folder for one of its own\n"
			    "Let its security profile receive a Unix socket.");
	if (!add_chardev(stub, address.sun_path, error))
		return false;
	connected = connect(spare_fd, (struct sockaddr *)&address, sizeof(address)) == 0 ||
		    fail(error,
			 "QEMU takes no socket from us, and its own in '%s' is out of reach: %s\n"
			 "Run as root.",
			 folder, g_strerror(errno));
	unlink(address.sun_path);
	stub->fd = spare_fd;
	return connected;
}

bool stub_open(struct stub *stub, int peer_fd, int spare_fd, GError **error)
{
	g_autofree char *answer = NULL;

	if (!check_unused(stub, error) ||
	    !(command(stub, qmp_request("getfd", "fdname", CHARDEV, NULL), peer_fd, NULL) ?
		      add_chardev(stub, NULL, error) :
		      add_by_path(stub, spare_fd, error)) ||
	    !check_running(stub, error))
		return false;
	/* A stub pauses the guest as it starts. The first thing that it reads ends that pause. */
	gdb_resume(stub->fd);
	stub->has_server = true;
	answer = set_server(stub, "chardev:" CHARDEV, error);
	return answer && (strstr(answer, "Waiting for gdb") ||
			  fail(error, "QEMU cannot start its gdb stub: %s", answer));
}

void stub_watch(struct stub *stub)
{
	uint64_t since_ns = stub->pauses->since_ns;

	if (!since_ns || since_ns == stub->rescued_ns ||
	    clock_now_ns() - since_ns < LONGEST_PAUSE_NS)
		return;
	stub->rescued_ns = since_ns;
	gdb_resume(stub->fd);
}

/* Until the stub has read all that was sent to it. It blocks if its answers are not taken. */
static void flush(const struct stub *stub)
{
	uint64_t deadline_ns = clock_now_ns() + CLEANUP_TIMEOUT_NS;
	char dropped[65536];
	int unread;

	do {
		while (recv(stub->fd, dropped, sizeof(dropped), MSG_DONTWAIT) > 0)
			;
		g_usleep(1000);
	} while (ioctl(stub->fd, SIOCOUTQ, &unread) == 0 && unread && clock_now_ns() < deadline_ns);
	shutdown(stub->fd, SHUT_RD);
}

void stub_close(struct stub *stub)
{
	if (stub->has_server && stub->pauses->since_ns)
		gdb_release(stub->fd);
	if (stub->has_server)
		flush(stub);
	if (stub->has_chardev)
		remove_stub(stub, stub->has_server);
}
