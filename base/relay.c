#include "base/relay.h"

#include <errno.h>
#include <fcntl.h>
#include <pthread.h>
#include <stdatomic.h>
#include <stdint.h>

#include "base/error.h"
#include "base/owned.h"

#define WAKE_SIGNAL SIGURG /* ends the thread; otherwise ignored, as by default */

struct relay {
	sigset_t signals;
	int pipe[2];
	pthread_t thread;
	atomic_bool ending;
};

static void *pass_on(void *argument)
{
	struct relay *relay = argument;
	int number;

	while (sigwait(&relay->signals, &number) == 0) {
		if (number == WAKE_SIGNAL && relay->ending)
			break;
		/* A full pipe is no error: what is in it will wake the reader anyway. */
		if (number != WAKE_SIGNAL &&
		    write(relay->pipe[1], &(uint8_t){ (uint8_t)number }, 1) < 0 && errno != EAGAIN)
			break;
	}
	return NULL;
}

struct relay *relay_new(const sigset_t *signals, GError **error)
{
	g_autofree struct relay *relay = g_new(struct relay, 1);
	int failure;

	*relay = (struct relay){ .signals = *signals, .pipe = { -1, -1 } };
	sigaddset(&relay->signals, WAKE_SIGNAL);
	pthread_sigmask(SIG_BLOCK, &relay->signals, NULL);
	failure = pipe2(relay->pipe, O_CLOEXEC | O_NONBLOCK) < 0 ?
			  errno :
			  pthread_create(&relay->thread, NULL, pass_on, relay);
	if (!failure)
		return g_steal_pointer(&relay);
	fd_close(&relay->pipe[0]);
	fd_close(&relay->pipe[1]);
	return fail_null(error, "cannot catch signals: %s", g_strerror(failure));
}

void relay_free(struct relay *relay)
{
	uint8_t unread;

	if (!relay)
		return;
	relay->ending = true;
	pthread_kill(relay->thread, WAKE_SIGNAL);
	pthread_join(relay->thread, NULL);
	while (read(relay->pipe[0], &unread, 1) == 1)
		kill(getpid(), unread);
	fd_close(&relay->pipe[0]);
	fd_close(&relay->pipe[1]);
	g_free(relay);
}

int relay_fd(const struct relay *relay)
{
	return relay->pipe[0];
}
