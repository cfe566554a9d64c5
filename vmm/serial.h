/* A 16550A UART whose line is a stream socket. */
#pragma once

#include "vmm/vm.h"

/* @index is 0 for ttyS0 or 1 for ttyS1. @fd stays the caller's, and must outlive the machine. */
void serial_attach(struct vm *vm, unsigned index, int fd);
