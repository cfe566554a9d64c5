#include <sys/socket.h>

#include "host/qemu/gdb.h"
#include "tests/unit/unit.h"

#define PLAIN_CONTINUE "$c#"

struct exchange {
	bool running;
	struct pauses pauses;
	char sent[256];
};

/* Ends a pause with a stub that gives @replies and then hangs up. */
static void end_pause(struct exchange *result, const char *replies)
{
	int fds[2];

	*result = (struct exchange){ .pauses.since_ns = 1 };
	assert_int_equal(socketpair(AF_UNIX, SOCK_STREAM, 0, fds), 0);
	assert_int_equal(send(fds[1], replies, strlen(replies), 0), strlen(replies));
	shutdown(fds[1], SHUT_WR);
	OWNED(gdb) gdb = gdb_new(fds[0], 1, NULL, &result->pauses);

	result->running = gdb_continue(gdb);
	assert_true(recv(fds[1], result->sent, sizeof(result->sent) - 1, 0) > 0);
	fd_close(&fds[0]);
	fd_close(&fds[1]);
}

TEST(a_pause_ends_with_the_answer_of_the_monitor)
{
	struct exchange exchange;

	end_pause(&exchange, "+$1#31+$OK#9a");
	assert_true(exchange.running);
	assert_null(strstr(exchange.sent, PLAIN_CONTINUE));
	assert_int_equal(exchange.pauses.count, 1);
	assert_int_equal(exchange.pauses.since_ns, 0);

	end_pause(&exchange, "+$1#31+");
	assert_false(exchange.running);
}

TEST(a_monitor_that_refuses_does_not_leave_the_guest_paused)
{
	struct exchange exchange;

	end_pause(&exchange, "+$1#31+$O4572726f720a#00$OK#9a");
	assert_true(exchange.running);
	assert_contains(exchange.sent, PLAIN_CONTINUE);
}

RUN_TESTS(T(a_pause_ends_with_the_answer_of_the_monitor),
	  T(a_monitor_that_refuses_does_not_leave_the_guest_paused))
