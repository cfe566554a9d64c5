/* Interrupts (irqfd) and doorbells (ioeventfd), which KVM serves by an eventfd with no exit. */
#pragma once

#include "vmm/vm.h"

/* An address of 64 bits and then 32 bits of data, in an MSI-X table as well as for KVM. */
#define IRQ_MESSAGE_SIZE 12

/* Reserves a route for one message. Only before the machine runs. */
unsigned irq_add_route(struct vm *vm);

/* These two end the machine if KVM refuses. A route must have a message before it is bound. */
void irq_set_route(struct vm *vm, unsigned route, const uint8_t message[IRQ_MESSAGE_SIZE]);

/* While @fd is bound, a write to it sends the message. An earlier write is sent on binding. */
void irq_bind_route(struct vm *vm, unsigned route, int fd, bool bound);

/*
 * While it is bound, the guest's stores to @gpa are writes to @fd, and do not end KVM_RUN. If KVM
 * refuses, as it does when two devices claim one address, they just keep coming as exits.
 */
void irq_bind_doorbell(const struct vm *vm, uint64_t gpa, int fd, bool bound);
