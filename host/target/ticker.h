/* The timer of a vCPU that samples itself: it signals the vCPU's thread, which makes every call. */
#pragma once

#include <time.h>

#include "host/target/timer.h"

enum ticker_state {
	TICKER_CLOSED,
	TICKER_OFF,
	TICKER_ARMED,
	TICKER_FIRED,
};

struct ticker {
	enum ticker_state state;
	timer_t timer;
	struct jitter jitter;
	struct vcpu_clock clock;
	uint64_t due_ns;      /* the period drawn, in the vCPU's own time */
	uint64_t deadline_ns; /* when the host's timer fires */
};

/* Sets errno if it fails. */
bool ticker_open(struct ticker *ticker, uint64_t mean_ns, int signal);
void ticker_close(struct ticker *ticker);

enum ticker_past {
	TICKER_RAN, /* without a halt since the last tick */
	TICKER_MAY_HAVE_HALTED,
	TICKER_IS_HALTED,
};

/* After a signal, which may have had another cause. The vCPU's time stands until ticker_obey(). */
struct tick ticker_read(struct ticker *ticker, enum ticker_past past);

enum ticker_order {
	TICKER_STOP,
	TICKER_GO_ON,
	TICKER_RESTART,
};

void ticker_obey(struct ticker *ticker, enum ticker_order order);
