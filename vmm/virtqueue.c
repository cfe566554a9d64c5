#include "vmm/virtqueue.h"

#include <stdatomic.h>

static void *ring_at(const struct ram *ram, uint64_t gpa, uint64_t size, uint64_t alignment)
{
	return gpa % alignment ? NULL : ram_at(ram, gpa, size);
}

bool virtqueue_enable(struct virtqueue *queue, const struct ram *ram)
{
	uint64_t size = queue->size;

	if (!size || size > VIRTQUEUE_MAX_SIZE || (size & (size - 1)))
		return false;
	queue->descriptors = ring_at(ram, queue->descriptors_gpa, size * sizeof(struct vring_desc),
				     VRING_DESC_ALIGN_SIZE);
	queue->available = ring_at(ram, queue->available_gpa, 6 + size * sizeof(uint16_t),
				   VRING_AVAIL_ALIGN_SIZE);
	queue->used = ring_at(ram, queue->used_gpa, 6 + size * sizeof(struct vring_used_elem),
			      VRING_USED_ALIGN_SIZE);
	queue->next_available = queue->next_used = 0;
	queue->enabled = queue->descriptors && queue->available && queue->used;
	return queue->enabled;
}

static bool follow_chain(const struct virtqueue *queue, const struct ram *ram,
			 struct virtqueue_chain *chain)
{
	struct vring_desc descriptor = { .flags = VRING_DESC_F_NEXT, .next = chain->head };

	chain->count = chain->readable = 0;
	while (descriptor.flags & VRING_DESC_F_NEXT) {
		void *buffer;

		if (descriptor.next >= queue->size || chain->count == queue->size)
			return false;
		descriptor = queue->descriptors[descriptor.next];
		buffer = ram_at(ram, descriptor.addr, descriptor.len);
		if (!buffer || (descriptor.flags & VRING_DESC_F_INDIRECT))
			return false;
		if (!(descriptor.flags & VRING_DESC_F_WRITE) && chain->readable++ != chain->count)
			return false;
		chain->buffers[chain->count++] = (struct iovec){ buffer, descriptor.len };
	}
	return true;
}

enum virtqueue_result virtqueue_peek(const struct virtqueue *queue, const struct ram *ram,
				     struct virtqueue_chain *chain)
{
	uint16_t waiting =
		queue->enabled ? (uint16_t)(queue->available->idx - queue->next_available) : 0;

	if (!waiting)
		return VIRTQUEUE_EMPTY;
	atomic_thread_fence(memory_order_acquire);
	chain->head = queue->available->ring[queue->next_available % queue->size];
	return waiting <= queue->size && follow_chain(queue, ram, chain) ? VIRTQUEUE_READY :
									   VIRTQUEUE_BROKEN;
}

void virtqueue_complete(struct virtqueue *queue, const struct virtqueue_chain *chain,
			uint32_t written)
{
	queue->used->ring[queue->next_used % queue->size] =
		(struct vring_used_elem){ chain->head, written };
	queue->next_available++;
	atomic_thread_fence(memory_order_release);
	queue->used->idx = ++queue->next_used;
}

bool virtqueue_wants_interrupt(const struct virtqueue *queue)
{
	atomic_thread_fence(memory_order_seq_cst);
	return !(queue->available->flags & VRING_AVAIL_F_NO_INTERRUPT);
}
