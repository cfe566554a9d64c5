/* One PCI bus, reached through ports 0xcf8 and 0xcfc. Each device has one BAR and one INTx pin. */
#pragma once

#include <linux/pci_regs.h>

#include "vmm/vm.h"

/* As dsdt.asl routes them. Slot 0 is the host bridge. */
#define PCI_SLOTS 17
#define PCI_BAR_SIZE 0x8000

struct pci_bus;

struct pci_device {
	uint8_t config[PCI_CFG_SPACE_SIZE];
	uint8_t writable[PCI_CFG_SPACE_SIZE]; /* the bits that the guest can change */
	io_handler *handler;		      /* for the BAR */
	void (*configured)(void *context);    /* after each write of the guest's to @config */
	void *context;

	struct pci_bus *bus;
	unsigned slot;
};

struct pci_bus *pci_attach(struct vm *vm);
struct vm *pci_vm(const struct pci_bus *bus);

/* Gives @device a slot, an address and an interrupt. It stays the caller's. */
bool pci_add(struct pci_bus *bus, struct pci_device *device, GError **error);

/* Only before the machine runs. */
void pci_set_config(struct pci_device *device, size_t offset, size_t width, uint32_t value);
void pci_set_writable(struct pci_device *device, size_t offset, size_t width, uint32_t bits);

uint32_t pci_get_config(const struct pci_device *device, size_t offset, size_t width);

/* 0 if the guest has put the BAR where the bus does not reach. */
uint64_t pci_bar_gpa(const struct pci_device *device);

void pci_set_irq(struct pci_device *device, bool level);
