#include <poll.h>
#include <unistd.h>

#include "base/relay.h"
#include "tests/unit/unit.h"

static sigset_t caught;

static struct relay *start(void)
{
	sigemptyset(&caught);
	sigaddset(&caught, SIGINT);
	sigaddset(&caught, SIGTERM);
	return relay_new(&caught, NULL);
}

static void await_byte(const struct relay *relay)
{
	assert_int_equal(poll(&(struct pollfd){ relay_fd(relay), POLLIN, 0 }, 1, 60000), 1);
}

/* Returns -1 if there is none. */
static int take_pending(void)
{
	return sigtimedwait(&caught, NULL, &(struct timespec){ 0 });
}

TEST(a_signal_that_was_read_is_gone)
{
	struct relay *relay = start();
	uint8_t number;

	kill(getpid(), SIGURG);
	kill(getpid(), SIGTERM);
	await_byte(relay);
	assert_int_equal(read(relay_fd(relay), &number, 1), 1);
	assert_int_equal(number, SIGTERM);
	relay_free(relay);
	assert_int_equal(take_pending(), -1);
}

TEST(any_other_is_pending_afterwards_however_late_it_came)
{
	for (unsigned round = 0; round < 200; round++) {
		struct relay *relay = start();

		kill(getpid(), SIGINT);
		if (round % 2)
			await_byte(relay);
		relay_free(relay);
		assert_int_equal(take_pending(), SIGINT);
		assert_int_equal(take_pending(), -1);
	}
}

RUN_TESTS(T(a_signal_that_was_read_is_gone),
	  T(any_other_is_pending_afterwards_however_late_it_came))
