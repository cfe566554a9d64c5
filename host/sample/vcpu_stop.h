/* What a backend knows of a vCPU that it has stopped. */
#pragma once

#include <stdatomic.h>

#include "x86/regs.h"

struct vcpu_stop {
	unsigned vcpu;
	struct regs regs;
	bool started; /* by the kernel */
	bool halted;
	bool in_device;	      /* it waits for the VMM */
	bool in_probe;	      /* it is on its way to or from a probe of ours */
	bool in_nested_guest; /* @regs are those of a guest that the guest runs itself */
	bool has_nested_guests;
	bool another_waits; /* another vCPU has work, but no host CPU */
	bool runs_on;	    /* it is not stopped after all, and @regs only map the kernel */

	/* If not NULL, it is set when the vCPU is resumed early, which voids what was read. */
	const atomic_bool *let_go;
};
