#include "vmm/pci.h"

#include "base/error.h"

#define ADDRESS_PORT 0xcf8
#define DATA_OFFSET 4
#define ADDRESS_ENABLE (1U << 31)
#define ADDRESS_BUS_AND_FUNCTION 0x00ff0700

#define WINDOW_GPA 0xc0000000U
#define WINDOW_SIZE 0x01000000U
#define FIRST_IRQ 16
#define IRQ_LINES 8
#define SLOTS_OF_A_LINE 0x01010101U

/* What other hypervisors call their generic host bridge. */
#define BRIDGE_ID 0x00081b36
#define BRIDGE_CLASS 0x0600

struct pci_bus {
	struct vm *vm;
	struct pci_device bridge;
	struct pci_device *slots[PCI_SLOTS];
	unsigned slots_used;

	GMutex lock; /* guards these, and each device's config */
	uint32_t address;
	uint32_t asserted; /* by slot */
};

void pci_set_config(struct pci_device *device, size_t offset, size_t width, uint32_t value)
{
	memcpy(device->config + offset, &value, width);
}

static struct bytes config_of(const struct pci_device *device)
{
	return (struct bytes){ device->config, sizeof(device->config) };
}

void pci_set_writable(struct pci_device *device, size_t offset, size_t width, uint32_t bits)
{
	memcpy(device->writable + offset, &bits, width);
}

uint32_t pci_get_config(const struct pci_device *device, size_t offset, size_t width)
{
	LOCKED(&device->bus->lock);

	return (uint32_t)bytes_uint(config_of(device), offset, width);
}

uint64_t pci_bar_gpa(const struct pci_device *device)
{
	uint32_t gpa = pci_get_config(device, PCI_BASE_ADDRESS_0, 4);

	return gpa - WINDOW_GPA < WINDOW_SIZE ? gpa : 0;
}

/* Returns the device that was addressed, or NULL. */
static struct pci_device *access_config(struct pci_bus *bus, const struct io *io)
{
	unsigned slot = (bus->address >> 11) & 0x1f;
	size_t offset = (bus->address & 0xfc) + io->offset - DATA_OFFSET;
	struct pci_device *device = slot < PCI_SLOTS ? bus->slots[slot] : NULL;

	if (!device ||
	    (bus->address & (ADDRESS_ENABLE | ADDRESS_BUS_AND_FUNCTION)) != ADDRESS_ENABLE)
		return NULL;
	io_return_from(io, offset, config_of(device));
	for (size_t i = 0; io->write && i < io->size && offset + i < sizeof(device->config); i++) {
		uint8_t mask = device->writable[offset + i];

		device->config[offset + i] =
			(device->config[offset + i] & ~mask) | (io->data[i] & mask);
	}
	return device;
}

static void serve_ports(void *context, const struct io *io)
{
	const struct pci_device *device = NULL;
	struct pci_bus *bus = context;

	g_mutex_lock(&bus->lock);
	if (io->offset >= DATA_OFFSET)
		device = access_config(bus, io);
	else if (io->offset == 0 && io->size == 4 && io->write)
		bus->address = (uint32_t)io_value(io);
	else if (io->offset == 0)
		io_return(io, bus->address);
	g_mutex_unlock(&bus->lock);
	/* A device's lock comes before the bus's. */
	if (device && io->write && device->configured)
		device->configured(device->context);
}

static void serve_window(void *context, const struct io *io)
{
	uint64_t bar = align_down(WINDOW_GPA + io->offset, PCI_BAR_SIZE);
	const struct pci_device *owner = NULL;
	struct pci_bus *bus = context;
	struct io inside = *io;

	g_mutex_lock(&bus->lock);
	for (unsigned slot = 1; slot < bus->slots_used; slot++)
		if (bytes_uint(config_of(bus->slots[slot]), PCI_BASE_ADDRESS_0, 4) == bar)
			owner = bus->slots[slot];
	g_mutex_unlock(&bus->lock);
	inside.offset %= PCI_BAR_SIZE;
	if (owner)
		owner->handler(owner->context, &inside);
}

struct pci_bus *pci_attach(struct vm *vm)
{
	struct pci_bus *bus = g_new0(struct pci_bus, 1);

	bus->vm = vm;
	bus->slots[bus->slots_used++] = &bus->bridge;
	pci_set_config(&bus->bridge, PCI_VENDOR_ID, 4, BRIDGE_ID);
	pci_set_config(&bus->bridge, PCI_CLASS_DEVICE, 2, BRIDGE_CLASS);
	vm_own_device(vm, bus, g_free);
	vm_add_range(vm, IO_PORTS, ADDRESS_PORT, 8, serve_ports, bus);
	vm_add_range(vm, IO_MEMORY, WINDOW_GPA, WINDOW_SIZE, serve_window, bus);
	return bus;
}

struct vm *pci_vm(const struct pci_bus *bus)
{
	return bus->vm;
}

bool pci_add(struct pci_bus *bus, struct pci_device *device, GError **error)
{
	if (bus->slots_used == PCI_SLOTS)
		return fail(error, "the machine has room for only %d devices", PCI_SLOTS - 1);
	device->bus = bus;
	device->slot = bus->slots_used++;
	bus->slots[device->slot] = device;
	pci_set_config(device, PCI_COMMAND, 2, PCI_COMMAND_MEMORY);
	pci_set_config(device, PCI_BASE_ADDRESS_0, 4, WINDOW_GPA + device->slot * PCI_BAR_SIZE);
	pci_set_config(device, PCI_INTERRUPT_PIN, 1, 1);
	pci_set_config(device, PCI_INTERRUPT_LINE, 1, FIRST_IRQ + device->slot % IRQ_LINES);
	pci_set_writable(device, PCI_COMMAND, 1, UINT8_MAX);
	pci_set_writable(device, PCI_INTERRUPT_LINE, 1, UINT8_MAX);
	/* The BAR's read-only low bits are how the guest learns its size. */
	pci_set_writable(device, PCI_BASE_ADDRESS_0, 4, ~(PCI_BAR_SIZE - 1U));
	return true;
}

void pci_set_irq(struct pci_device *device, bool level)
{
	unsigned line = device->slot % IRQ_LINES;
	struct pci_bus *bus = device->bus;
	LOCKED(&bus->lock);

	bus->asserted = (bus->asserted & ~(1U << device->slot)) | (uint32_t)level << device->slot;
	vm_set_irq(bus->vm, FIRST_IRQ + line, bus->asserted & (SLOTS_OF_A_LINE << line));
}
