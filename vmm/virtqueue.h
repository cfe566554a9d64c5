/* Split virtqueues. The guest writes all of their memory, and can change it at any moment. */
#pragma once

#include <linux/virtio_ring.h>
#include <sys/uio.h>

#include "vmm/ram.h"

#define VIRTQUEUE_MAX_SIZE 256

struct virtqueue {
	/* As the driver set them. */
	uint16_t size;
	uint64_t descriptors_gpa;
	uint64_t available_gpa;
	uint64_t used_gpa;

	/* Set by virtqueue_enable(). */
	bool enabled;
	volatile struct vring_desc *descriptors;
	volatile struct vring_avail *available;
	volatile struct vring_used *used;
	uint16_t next_available;
	uint16_t next_used;
};

/* One request. Every buffer lies inside guest RAM; those that the device reads come first. */
struct virtqueue_chain {
	uint16_t head;
	unsigned readable;
	unsigned count;
	struct iovec buffers[VIRTQUEUE_MAX_SIZE];
};

enum virtqueue_result {
	VIRTQUEUE_EMPTY,
	VIRTQUEUE_READY,
	VIRTQUEUE_BROKEN,
};

/* False if the rings do not lie, aligned, in RAM. */
bool virtqueue_enable(struct virtqueue *queue, const struct ram *ram);

/* The next request, which stays the next until virtqueue_complete(). */
enum virtqueue_result virtqueue_peek(const struct virtqueue *queue, const struct ram *ram,
				     struct virtqueue_chain *chain);
void virtqueue_complete(struct virtqueue *queue, const struct virtqueue_chain *chain,
			uint32_t written);
bool virtqueue_wants_interrupt(const struct virtqueue *queue);
