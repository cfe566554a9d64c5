/* Interrupts (irqfd) and doorbells (ioeventfd), which KVM serves by an eventfd with no exit. */
#pragma once

#include "vmm/vm.h"

/* A message-signalled interrupt, as the guest describes it. */
struct irq_message {
	uint64_t address;
	uint32_t data;
};

/* Reserves a route for one message. Only before the machine runs. */
unsigned irq_add_route(struct vm *vm);

/* These two end the machine if KVM refuses. A route must have a message before it is bound. */
void irq_set_route(struct vm *vm, unsigned route, struct irq_message message);

/*
 * While @fd is bound, a write to it sends the route's message. An earlier write is sent on binding.
 */
void irq_bind_route(struct vm *vm, unsigned route, int fd, bool bound);

/*
 * While it is bound, the guest's stores to @gpa are writes to @fd, and do not end KVM_RUN. If KVM
 * refuses, as it does when two devices claim one address, they just keep coming as exits.
 */
void irq_bind_doorbell(const struct vm *vm, uint64_t gpa, int fd, bool bound);
