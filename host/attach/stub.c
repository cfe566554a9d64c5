#include "host/attach/stub.h"

#include <linux/sockios.h>
#include <sys/ioctl.h>
#include <sys/socket.h>

#include "host/profile/clock.h"
#include "host/target/gdb.h"
#include "x86/error.h"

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

	return reply ? g_strdup(info_string(reply, "/return")) : NULL;
}

/*
 * The server takes its chardev with it. A call that fails may only have met a restart of libvirtd.
 */
static void remove_stub(const struct stub *stub, bool has_server)
{
	for (unsigned tries = 0; has_server && tries < 2; tries++) {
		g_autofree char *answer = set_server(stub, "none", NULL);

		has_server = !answer;
	}
	command(stub, qmp_request("chardev-remove", "id", CHARDEV, NULL), -1, NULL);
}

/* What @label is connected to, or NULL if there is no such chardev. */
static const char *find_chardev(json_object *reply, const char *label)
{
	for (size_t i = 0; i < info_length(reply, "/return"); i++) {
		json_object *chardev = json_object_array_get_idx(info_get(reply, "/return"), i);

		if (strcmp(info_string(chardev, "/label"), label) == 0)
			return info_string(chardev, "/filename");
	}
	return NULL;
}

/*
 * QEMU has one stub, and ours would replace it. The guardian of a run just killed needs a moment.
 */
static bool check_unused(const struct stub *stub, GError **error)
{
	const char *name = stub->monitor->name;

	for (uint64_t deadline_ns = clock_now_ns() + RIVAL_WAIT_NS;; g_usleep(50000)) {
		g_autoptr(json_object) reply = stub->monitor->call(
			stub->monitor, qmp_request("query-chardev", NULL), -1, error);
		const char *theirs = find_chardev(reply, "gdb"),
			   *ours = find_chardev(reply, CHARDEV);

		if (theirs && g_str_has_prefix(theirs, "disconnected:"))
			return fail(error,
				    "'%s' already has a gdb stub, waiting at %s\n"
				    "The monitor command 'gdbserver none' removes "
				    "it. " MONITOR_NO_STACKS_ADVICE,
				    name, theirs + strlen("disconnected:"));
		if (theirs)
			return fail(error,
				    "a debugger is attached to '%s', and is left "
				    "alone\n" MONITOR_NO_STACKS_ADVICE,
				    name);
		if (!ours)
			return reply;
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
	const char *status = info_string(reply, "/return/status");

	if (!reply || strcmp(status, "running") == 0)
		return reply;
	return fail(
		error,
		"'%s' is not running: its state is '%s'\nResume it; tprof-vm leaves that to you.",
		stub->monitor->name, status);
}

static json_object *chardev_request(void)
{
	return json_tokener_parse("{'execute': 'chardev-add', 'arguments': {'id': '" CHARDEV "', "
				  "'backend': {'type': 'socket', 'data': {'server': false, "
				  "'addr': {'type': 'fd', 'data': {'str': '" CHARDEV "'}}}}}}");
}

bool stub_open(struct stub *stub, int peer_fd, GError **error)
{
	g_autofree char *answer = NULL;

	if (!check_unused(stub, error) ||
	    !command(stub, qmp_request("getfd", "fdname", CHARDEV, NULL), peer_fd, error))
		return false;
	stub->has_chardev = command(stub, chardev_request(), -1, error);
	if (!stub->has_chardev)
		command(stub, qmp_request("closefd", "fdname", CHARDEV, NULL), -1, NULL);
	if (!stub->has_chardev || !check_running(stub, error))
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
