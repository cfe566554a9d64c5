/* The default rate of sampling, which follows what a sample costs on this host. */
#pragma once

#include "base/bytes.h"

#define RATE_VULNERABILITIES "/sys/devices/system/cpu/vulnerabilities"

/* Above this, an exit is taken for that of a nested or an emulated machine. */
#define RATE_SLOW_EXIT_NS 20000

/* How far a vCPU has to leave the guest for a sample. */
enum sample_exit {
	SAMPLE_EXIT_TO_VMM,
	SAMPLE_EXIT_TO_KVM,
	SAMPLE_EXIT_NONE, /* it is emulated */
};

struct sample_cost {
	enum sample_exit exit;
	uint64_t exit_ns;    /* 0 if it is not known */
	const char *vmscape; /* from rate_read_vmscape() */
};

/* The host's mitigation of VMSCAPE, in its kernel's words; NULL if that knows nothing of it. */
const char *rate_read_vmscape(const char *vulnerabilities);

/* Whether the host flushes the branch predictor at each sample. */
bool rate_is_flushed(struct sample_cost cost);

uint64_t rate_default_hz(struct sample_cost cost);

/* If that is lower than on other hosts, says why. */
void rate_note(struct sample_cost cost, GPtrArray *notes);
