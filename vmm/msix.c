#include "vmm/msix.h"

#include <poll.h>
#include <sys/eventfd.h>

#include "vmm/irq.h"

#define PENDING_OFFSET (GUEST_PAGE_SIZE / 2)

static bool can_send(const struct msix *msix, uint16_t vector)
{
	return msix_is_enabled(msix) && !(msix->control & PCI_MSIX_FLAGS_MASKALL) &&
	       vector < msix->count &&
	       !(msix->table[vector][PCI_MSIX_ENTRY_VECTOR_CTRL] & PCI_MSIX_ENTRY_CTRL_MASKBIT);
}

/* A source keeps its one route, so no write by the guest costs it more than two ioctls. */
static void update_sources(struct msix *msix)
{
	for (unsigned i = 0; i < msix->count; i++) {
		struct msix_source *source = &msix->sources[i];
		bool sends = can_send(msix, source->vector);

		if (sends)
			irq_set_route(msix->vm, source->route, msix->table[source->vector]);
		if (sends != source->bound)
			irq_bind_route(msix->vm, source->route, source->fd, sends);
		source->bound = sends;
	}
}

void msix_follow_config(struct msix *msix)
{
	msix->control = (uint16_t)pci_get_config(msix->pci, msix->capability + PCI_MSIX_FLAGS, 2);
	update_sources(msix);
}

void msix_set_vector(struct msix *msix, unsigned source, uint16_t vector)
{
	msix->sources[source].vector = vector < msix->count ? vector : MSIX_NO_VECTOR;
	update_sources(msix);
}

static uint64_t pending_vectors(const struct msix *msix)
{
	uint64_t pending = 0;

	for (unsigned i = 0; i < msix->count; i++) {
		const struct msix_source *source = &msix->sources[i];

		if (!source->bound && source->vector < msix->count &&
		    poll(&(struct pollfd){ source->fd, POLLIN, 0 }, 1, 0) > 0)
			pending |= 1U << source->vector;
	}
	return pending;
}

void msix_serve(struct msix *msix, uint64_t offset, const struct io *io)
{
	struct bytes table = { (uint8_t *)msix->table, msix->count * sizeof(msix->table[0]) };

	if (!io->write && offset == PENDING_OFFSET) {
		io_return(io, pending_vectors(msix));
	} else if (!io->write) {
		io_return_from(io, offset, table);
	} else if (offset + io->size <= table.size) {
		memcpy((uint8_t *)msix->table + offset, io->data, io->size);
		update_sources(msix);
	}
}

bool msix_init(struct msix *msix, struct vm *vm, struct pci_device *pci, unsigned count,
	       uint8_t capability, uint32_t bar_offset)
{
	*msix = (struct msix){ .vm = vm, .pci = pci, .capability = capability };
	pci_set_config(pci, capability + PCI_CAP_LIST_ID, 1, PCI_CAP_ID_MSIX);
	pci_set_config(pci, capability + PCI_MSIX_FLAGS, 2, count - 1);
	pci_set_config(pci, capability + PCI_MSIX_TABLE, 4, bar_offset);
	pci_set_config(pci, capability + PCI_MSIX_PBA, 4, bar_offset + PENDING_OFFSET);
	pci_set_writable(pci, capability + PCI_MSIX_FLAGS, 2,
			 PCI_MSIX_FLAGS_ENABLE | PCI_MSIX_FLAGS_MASKALL);
	for (; msix->count < count; msix->count++) {
		int fd = eventfd(0, EFD_CLOEXEC | EFD_NONBLOCK);

		if (fd < 0)
			return false;
		msix->sources[msix->count] = (struct msix_source){ .fd = fd,
								   .vector = MSIX_NO_VECTOR,
								   .route = irq_add_route(vm) };
		msix->table[msix->count][PCI_MSIX_ENTRY_VECTOR_CTRL] = PCI_MSIX_ENTRY_CTRL_MASKBIT;
	}
	return true;
}

void msix_clear(struct msix *msix)
{
	for (unsigned i = 0; i < msix->count; i++)
		fd_close(&msix->sources[i].fd);
}
