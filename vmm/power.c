#include "vmm/pc.h"

#define ENABLE_PORT (POWER_EVENT_PORT + 2)
#define CONTROL_SCI_ENABLED 1
#define CONTROL_SLEEP_MASK (0xf << 10)
#define CONTROL_ENTER_S5 ((8 | 5) << 10)

#define KEYBOARD_COMMAND_PORT 0x64
#define KEYBOARD_PULSE_RESET 0xfe
/* Ready for a command, but with output that never drains, so that no driver takes it. */
#define KEYBOARD_STATUS 0xfd

struct power {
	struct vm *vm;
	_Atomic uint16_t enabled_events; /* none ever fires, but Linux reads them back */
};

static void serve_acpi(void *device, const struct io *io)
{
	struct power *power = device;
	uint64_t port = POWER_EVENT_PORT + io->offset;

	if (!io->write)
		io_return(io, port == ENABLE_PORT	 ? power->enabled_events :
			      port == POWER_CONTROL_PORT ? CONTROL_SCI_ENABLED :
							   0);
	else if (port == ENABLE_PORT)
		power->enabled_events = (uint16_t)io_value(io);
	else if (port == POWER_CONTROL_PORT &&
		 (io_value(io) & CONTROL_SLEEP_MASK) == CONTROL_ENTER_S5)
		vm_end(power->vm, VM_POWER_OFF);
	else if (port == POWER_RESET_PORT && io_value(io) == POWER_RESET_VALUE)
		vm_end(power->vm, VM_RESET);
}

/* For kernels without ACPI. */
static void serve_keyboard(void *device, const struct io *io)
{
	const struct power *power = device;

	if (io->write && io_value(io) == KEYBOARD_PULSE_RESET)
		vm_end(power->vm, VM_RESET);
	io_return(io, KEYBOARD_STATUS);
}

void power_attach(struct vm *vm)
{
	struct power *power = g_new0(struct power, 1);

	power->vm = vm;
	vm_own_device(vm, power, g_free);
	vm_add_range(vm, IO_PORTS, POWER_EVENT_PORT, 8, serve_acpi, power);
	vm_add_range(vm, IO_PORTS, KEYBOARD_COMMAND_PORT, 1, serve_keyboard, power);
}
