#include "vmm/irq.h"

#include <errno.h>
#include <linux/kvm.h>
#include <sys/ioctl.h>

#define PIC_PINS 8
#define IO_APIC_PINS 24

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

static void give_up(struct vm *vm)
{
	vm_end(vm, VM_FAILED,
	       g_strdup_printf("KVM cannot route a device's interrupt: %s", g_strerror(errno)));
}

void irq_set_route(struct vm *vm, unsigned route, struct irq_message message)
{
	LOCKED(&vm->routes_lock);
	const struct kvm_irq_routing_msi msi = { .address_lo = (uint32_t)message.address,
						 .address_hi = (uint32_t)(message.address >> 32),
						 .data = message.data };
	size_t size = vm->routes->len * sizeof(struct kvm_irq_routing_entry);
	g_autofree struct kvm_irq_routing *table = NULL;

	if (memcmp(&route_at(vm, route)->u.msi, &msi, sizeof(msi)) == 0)
		return;
	route_at(vm, route)->u.msi = msi;
	table = g_malloc0(sizeof(*table) + size);
	table->nr = vm->routes->len;
	memcpy(table->entries, vm->routes->data, size);
	if (ioctl(vm->fd, KVM_SET_GSI_ROUTING, table) < 0)
		give_up(vm);
}

void irq_bind_route(struct vm *vm, unsigned route, int fd, bool bound)
{
	struct kvm_irqfd irqfd = { .fd = (uint32_t)fd,
				   .gsi = route_at(vm, route)->gsi,
				   .flags = bound ? 0 : KVM_IRQFD_FLAG_DEASSIGN };

	if (ioctl(vm->fd, KVM_IRQFD, &irqfd) < 0)
		give_up(vm);
}

void irq_bind_doorbell(const struct vm *vm, uint64_t gpa, int fd, bool bound)
{
	/* With no length, KVM need not even decode the instruction. */
	struct kvm_ioeventfd doorbell = { .addr = gpa,
					  .fd = fd,
					  .flags = bound ? 0 : KVM_IOEVENTFD_FLAG_DEASSIGN };

	ioctl(vm->fd, KVM_IOEVENTFD, &doorbell);
}
