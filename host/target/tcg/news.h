/* The events of QEMU's monitor after which a run would not go on. */
#pragma once

#include "base/child.h"
#include "host/guest/machine.h"
#include "host/qemu/qmp.h"

/*
 * Reads those that have arrived. It wakes a suspended guest, and else fails at the first such. If
 * we stop the guest ourselves, a stop is none.
 */
bool qemu_news_check(struct qmp *qmp, const struct child *qemu, const struct machine *machine,
		     bool we_stop_it, GError **error);
