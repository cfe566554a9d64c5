/*
 * Turns the guest's frames into an ordinary user's sockets, by libslirp. It is a process of its
 * own, so that the VMM can do without the right to open sockets.
 */
#include "host/helpers/network/router.h"

#include <errno.h>
#include <glib.h>
#include <libslirp.h>
#include <net/ethernet.h>
#include <netinet/ip.h>
#include <poll.h>
#include <signal.h>
#include <sys/socket.h>

#include "guest-agent/protocol.h"

#define MAX_WAITING_FRAMES 4096
#define FRAMES_PER_TURN 64

struct router {
	Slirp *slirp;
	GArray *polled; /* of struct pollfd; the wire is first */
	GQueue waiting; /* of GBytes: frames that the guest has no room for yet */
	bool host_loopback;
};

static const struct {
	int slirp;
	short poll;
} conditions[] = {
	{ SLIRP_POLL_IN, POLLIN },   { SLIRP_POLL_OUT, POLLOUT }, { SLIRP_POLL_PRI, POLLPRI },
	{ SLIRP_POLL_ERR, POLLERR }, { SLIRP_POLL_HUP, POLLHUP },
};

static int add_poll(int fd, int events, void *context)
{
	struct router *router = context;
	struct pollfd entry = { .fd = fd };

	for (size_t i = 0; i < G_N_ELEMENTS(conditions); i++)
		if (events & conditions[i].slirp)
			entry.events = (short)(entry.events | conditions[i].poll);
	g_array_append_val(router->polled, entry);
	return (int)router->polled->len - 1;
}

static int get_events(int index, void *context)
{
	const struct router *router = context;
	int events = 0;

	for (size_t i = 0; i < G_N_ELEMENTS(conditions); i++)
		if (g_array_index(router->polled, struct pollfd, index).revents &
		    conditions[i].poll)
			events |= conditions[i].slirp;
	return events;
}

/* It never waits for the guest, whose device may be waiting for us. */
static ssize_t queue_frame(const void *frame, size_t size, void *context)
{
	struct router *router = context;

	if (router->waiting.length < MAX_WAITING_FRAMES)
		g_queue_push_tail(&router->waiting, g_bytes_new(frame, size));
	return (ssize_t)size;
}

static void send_frames(struct router *router)
{
	for (GBytes *frame; (frame = g_queue_peek_head(&router->waiting));) {
		if (send(ROUTER_WIRE_FD, g_bytes_get_data(frame, NULL), g_bytes_get_size(frame),
			 MSG_DONTWAIT) < 0 &&
		    errno == EAGAIN)
			return;
		g_bytes_unref(g_queue_pop_head(&router->waiting));
	}
}

/* libslirp guards the gateway's address, but would connect to 127.0.0.1 or 0.0.0.0 as told. */
static bool may_pass(const struct router *router, const uint8_t *frame, size_t size)
{
	const size_t destination = ETH_HLEN + offsetof(struct iphdr, daddr);
	unsigned type = size > destination ? frame[ETH_HLEN - 2] << 8 | frame[ETH_HLEN - 1] : 0;

	return type == ETHERTYPE_ARP ||
	       (type == ETHERTYPE_IP &&
		(router->host_loopback ||
		 (frame[destination] != IN_LOOPBACKNET && frame[destination] != 0)));
}

static void take_frames(struct router *router)
{
	uint8_t frame[ETH_FRAME_LEN];

	for (unsigned i = 0; i < FRAMES_PER_TURN; i++) {
		ssize_t size = recv(ROUTER_WIRE_FD, frame, sizeof(frame), MSG_DONTWAIT | MSG_TRUNC);

		if (size < 0)
			return;
		if ((size_t)size <= sizeof(frame) && may_pass(router, frame, (size_t)size))
			slirp_input(router->slirp, frame, (int)size);
	}
}

static void take_turn(struct router *router)
{
	uint32_t timeout_ms = 1000;
	bool failed;

	g_array_set_size(router->polled, 0);
	add_poll(ROUTER_WIRE_FD, SLIRP_POLL_IN | (router->waiting.length ? SLIRP_POLL_OUT : 0),
		 router);
	slirp_pollfds_fill(router->slirp, &timeout_ms, add_poll, router);
	failed = poll(&g_array_index(router->polled, struct pollfd, 0), router->polled->len,
		      (int)timeout_ms) < 0;
	slirp_pollfds_poll(router->slirp, failed, get_events, router);
	take_frames(router);
	send_frames(router);
}

static int64_t now_ns(void *context)
{
	return g_get_monotonic_time() * 1000;
}

static void ignore_text(const char *text, void *context)
{
}

static void ignore_fd(int fd, void *context)
{
}

static void ignore(void *context)
{
}

static struct in_addr address(uint32_t value)
{
	return (struct in_addr){ htonl(value) };
}

static Slirp *make_slirp(struct router *router)
{
	/* Only IPv6 has timers. */
	static const SlirpCb callbacks = {
		.send_packet = queue_frame,
		.guest_error = ignore_text,
		.clock_get_ns = now_ns,
		.register_poll_fd = ignore_fd,
		.unregister_poll_fd = ignore_fd,
		.notify = ignore,
	};
	const SlirpConfig config = {
		.version = 1,
		.in_enabled = true,
		.vnetwork = address(NETWORK_GUEST & NETWORK_MASK),
		.vnetmask = address(NETWORK_MASK),
		.vhost = address(NETWORK_GATEWAY),
		.vdhcp_start = address(NETWORK_GUEST),
		.vnameserver = address(NETWORK_NAME_SERVER),
		.disable_host_loopback = !router->host_loopback,
	};

	return slirp_new(&config, &callbacks, router);
}

/* A guest can make libslirp complain without end, and the log is in memory. */
static void drop_message(const char *domain, GLogLevelFlags level, const char *text, void *context)
{
}

int main(void)
{
	struct router router = { .polled = g_array_new(false, false, sizeof(struct pollfd)) };
	struct router_answer answer = { 0 };
	struct router_setup setup;

	(void)signal(SIGPIPE, SIG_IGN);
	g_log_set_default_handler(drop_message, NULL);
	if (recv(ROUTER_CONTROL_FD, &setup, sizeof(setup), MSG_WAITALL) != sizeof(setup))
		return 1;
	router.host_loopback = setup.host_loopback;
	router.slirp = make_slirp(&router);
	if (!router.slirp)
		return 1;
	for (unsigned i = 0; i < setup.forward_count && !answer.error_number; i++) {
		const struct router_forward *forward = &setup.forwards[i];

		if (slirp_add_hostfwd(router.slirp, false, address(INADDR_LOOPBACK),
				      forward->host_port, address(NETWORK_GUEST),
				      forward->guest_port) < 0)
			answer = (struct router_answer){ errno ?: EINVAL, forward->host_port };
	}
	if (send(ROUTER_CONTROL_FD, &answer, sizeof(answer), 0) < 0 || answer.error_number)
		return 1;
	for (;;)
		take_turn(&router);
}
