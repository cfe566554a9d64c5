/* The ways in which a PC is switched off or reset. */
#pragma once

#include "vmm/vm.h"

/* ACPI's PM1 registers, and our reset register after them. */
#define POWER_EVENT_PORT 0x600
#define POWER_CONTROL_PORT 0x604
#define POWER_RESET_PORT 0x606
#define POWER_RESET_VALUE 1

void power_attach(struct vm *vm);
