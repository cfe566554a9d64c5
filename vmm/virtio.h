/* Virtio 1.0 devices on PCI. A device is a struct virtio_device first, and an ops table. */
#pragma once

#include <linux/virtio_ids.h>

#include "vmm/msix.h"
#include "vmm/storage.h"
#include "vmm/virtqueue.h"

#define VIRTIO_MAX_QUEUES (MSIX_MAX_SOURCES - 1)

/* The queues of a console, and of a network card. */
#define VIRTIO_RECEIVE 0
#define VIRTIO_TRANSMIT 1

/* What serve() returns instead of the number of bytes that it wrote. */
#define VIRTIO_NOT_YET (-1)
#define VIRTIO_BAD_REQUEST (-2)

struct virtio_device;

/* All but @destroy run with the device's lock held. */
struct virtio_ops {
	uint16_t id;
	unsigned queues;
	uint64_t features;
	/* Runs on the I/O thread. NULL if another process serves the queues. */
	int64_t (*serve)(struct virtio_device *device, unsigned queue,
			 const struct virtqueue_chain *chain);
	/* Optional. */
	bool (*activate)(struct virtio_device *device);
	void (*reset)(struct virtio_device *device);
	void (*destroy)(struct virtio_device *device);
};

struct virtio_device {
	const struct virtio_ops *ops;
	struct bytes config;
	int fd; /* the socket behind it, or -1; with serve(), input there serves the queues */

	struct vm *vm;
	struct pci_device pci;
	int kick_fds[VIRTIO_MAX_QUEUES]; /* eventfds, written when the driver adds a request */

	GMutex lock;		/* guards all below */
	struct msix msix;	/* a source for each queue, and then one for the configuration */
	uint64_t doorbells_gpa; /* where KVM listens for the kicks, or 0 */
	struct virtqueue queues[VIRTIO_MAX_QUEUES];
	uint64_t driver_features;
	uint32_t device_feature_select;
	uint32_t driver_feature_select;
	uint16_t queue_select;
	uint8_t status;
	uint8_t interrupt_status;
};

/* The machine owns @device from here on, even if this fails. */
bool virtio_attach(struct pci_bus *bus, struct virtio_device *device, const struct virtio_ops *ops,
		   int fd, GError **error);

/* An eventfd, to be written when requests of @queue are complete. */
static inline int virtio_call_fd(const struct virtio_device *device, unsigned queue)
{
	return device->msix.sources[queue].fd;
}

/* Why the host could not do a disk's last read or write that failed: an errno, or 0. */
struct virtio_blk_errors {
	_Atomic int read, write;
};

/*
 * @storage is taken over, and @errors and the descriptors stay the caller's. With an @overlay_fd
 * that is not -1, writes go there.
 */
bool virtio_blk_attach(struct pci_bus *bus, struct storage *storage, int overlay_fd,
		       struct virtio_blk_errors *errors, GError **error);
bool virtio_console_attach(struct pci_bus *bus, int fd, GError **error);
bool virtio_net_attach(struct pci_bus *bus, int fd, GError **error);
bool virtio_rng_attach(struct pci_bus *bus, GError **error);

/* @fd is connected to a virtiofsd. The machine's RAM must be shared. */
bool virtio_fs_attach(struct pci_bus *bus, const char *tag, int fd, GError **error);
