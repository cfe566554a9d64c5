/*
 * MSI-X for one PCI device (PCI Local Bus 3.0, chapter 6.8.2). Each cause of an interrupt is an
 * eventfd, which KVM turns into a message. While its vector is masked the eventfd is not bound, so
 * that its count is the pending bit. The device's lock guards all of it.
 */
#pragma once

#include "vmm/pci.h"

#define MSIX_MAX_SOURCES 3
#define MSIX_NO_VECTOR 0xffff

struct msix_source {
	int fd;
	uint16_t vector;
	unsigned route;
	bool bound;
};

struct msix {
	struct vm *vm;
	struct pci_device *pci;
	uint8_t capability; /* its place in the configuration space */
	uint16_t control;
	unsigned count; /* of sources, and of vectors */
	struct msix_source sources[MSIX_MAX_SOURCES];
	uint8_t table[MSIX_MAX_SOURCES][PCI_MSIX_ENTRY_SIZE];
};

/*
 * Puts the device's last capability at @capability, for a page at @bar_offset. Sets errno if it
 * fails, and needs msix_clear() even then.
 */
bool msix_init(struct msix *msix, struct vm *vm, struct pci_device *pci, unsigned count,
	       uint8_t capability, uint32_t bar_offset);
void msix_clear(struct msix *msix);

/* After the guest has written to the configuration space. */
void msix_follow_config(struct msix *msix);

/* @offset counts from the start of the page. */
void msix_serve(struct msix *msix, uint64_t offset, const struct io *io);

/* A vector that the table lacks becomes MSIX_NO_VECTOR. */
void msix_set_vector(struct msix *msix, unsigned source, uint16_t vector);

/* While MSI-X is off, the device reads the eventfds itself and raises its INTx pin. */
static inline bool msix_is_enabled(const struct msix *msix)
{
	return msix->control & PCI_MSIX_FLAGS_ENABLE;
}
