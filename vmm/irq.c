#include "vmm/irq.h"

#include <linux/kvm.h>
#include <sys/ioctl.h>

#define PIC_PINS 8
#define IO_APIC_PINS 24
#define ROUTE_REFUSED "KVM cannot route a device's interrupt: %s"

/* Our routing table replaces KVM's whole, so it has to repeat KVM's default routes. */
static void add_wires(GArray *routes)
{
	for (uint32_t pin = 0; pin < IO_APIC_PINS; pin++) {
		struct kvm_irq_routing_entry wire = {
			.gsi = pin,
			.type = KVM_IRQ_ROUTING_IRQCHIP,
			.u.irqchip = { KVM_IRQCHIP_IOAPIC, pin },
		};

		g_array_append_val(routes, wire);
		if (pin >= 2 * PIC_PINS)
			continue;
		wire.u.irqchip.irqchip =
			pin < PIC_PINS ? KVM_IRQCHIP_PIC_MASTER : KVM_IRQCHIP_PIC_SLAVE;
		wire.u.irqchip.pin = pin % PIC_PINS;
		g_array_append_val(routes, wire);
	}
}

static struct kvm_irq_routing_entry *route_at(const struct vm *vm, unsigned route)
{
	return &g_array_index(vm->routes, struct kvm_irq_routing_entry, route);
}

unsigned irq_add_route(struct vm *vm)
{
	struct kvm_irq_routing_entry entry = { .type = KVM_IRQ_ROUTING_MSI };

	if (!vm->routes) {
		vm->routes = g_array_new(false, false, sizeof(entry));
		add_wires(vm->routes);
	}
	entry.gsi = route_at(vm, vm->routes->len - 1)->gsi + 1;
	g_array_append_val(vm->routes, entry);
	return vm->routes->len - 1;
}

void irq_set_route(struct vm *vm, unsigned route, const uint8_t message[IRQ_MESSAGE_SIZE])
{
	LOCKED(&vm->routes_lock);
	size_t size = vm->routes->len * sizeof(struct kvm_irq_routing_entry);
	g_autofree struct kvm_irq_routing *table = NULL;

	if (memcmp(&route_at(vm, route)->u.msi, message, IRQ_MESSAGE_SIZE) == 0)
		return;
	memcpy(&route_at(vm, route)->u.msi, message, IRQ_MESSAGE_SIZE);
	table = g_malloc0(sizeof(*table) + size);
	table->nr = vm->routes->len;
	memcpy(table->entries, vm->routes->data, size);
	if (ioctl(vm->fd, KVM_SET_GSI_ROUTING, table) < 0)
		vm_fail(vm, ROUTE_REFUSED, g_strerror(errno));
}

void irq_bind_route(struct vm *vm, unsigned route, int fd, bool bound)
{
	struct kvm_irqfd irqfd = { .fd = (uint32_t)fd,
				   .gsi = route_at(vm, route)->gsi,
				   .flags = bound ? 0 : KVM_IRQFD_FLAG_DEASSIGN };

	if (ioctl(vm->fd, KVM_IRQFD, &irqfd) < 0)
		vm_fail(vm, ROUTE_REFUSED, g_strerror(errno));
}

void irq_bind_doorbell(const struct vm *vm, uint64_t gpa, int fd, bool bound)
{
	/* With no length, KVM need not even decode the instruction. */
	struct kvm_ioeventfd doorbell = { .addr = gpa,
					  .fd = fd,
					  .flags = bound ? 0 : KVM_IOEVENTFD_FLAG_DEASSIGN };

	ioctl(vm->fd, KVM_IOEVENTFD, &doorbell);
}
