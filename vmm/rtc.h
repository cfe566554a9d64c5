/* A CMOS clock that tells the host's time in UTC. It cannot be set, and has no alarm. */
#pragma once

#include "vmm/vm.h"

void rtc_attach(struct vm *vm);
