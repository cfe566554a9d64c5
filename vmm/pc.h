/* The parts of a PC that are not on its PCI bus. Each has a file of its own. */
#pragma once

#include "vmm/vm.h"

/* ACPI's PM1 registers, and our reset register after them. */
#define POWER_EVENT_PORT 0x600
#define POWER_CONTROL_PORT 0x604
#define POWER_RESET_PORT 0x606
#define POWER_RESET_VALUE 1

/* The ways in which a PC is switched off or reset. */
void power_attach(struct vm *vm);

/* A CMOS clock that tells the host's time in UTC. It cannot be set, and has no alarm. */
void rtc_attach(struct vm *vm);

/* A 16550A UART, ttyS0 or ttyS1, on the stream socket @fd. That must outlive the machine. */
void serial_attach(struct vm *vm, unsigned index, int fd);

/* Tells the guest of its CPUs, its PCI bus and how to power off. The tables go in the BIOS area. */
void acpi_write_tables(struct vm *vm);
