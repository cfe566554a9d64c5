/* The ACPI tables, from which the guest learns of its CPUs, its PCI bus and how to power off. */
#pragma once

#include "vmm/vm.h"

/* Puts them where Linux searches for them, in the BIOS area. */
void acpi_write_tables(struct vm *vm);
