#include "host/sample/ring.h"

void ring_init(struct ring *ring, size_t size)
{
	*ring = (struct ring){ .data = g_malloc(size), .size = size };
}

void ring_clear(struct ring *ring)
{
	g_clear_pointer(&ring->data, g_free);
}

static inline uint64_t copy_in(struct ring *ring, uint64_t position, const void *data, size_t size)
{
	size_t start = position & (ring->size - 1), before_wrap = ring->size - start;

	if (size > before_wrap) {
		memcpy(ring->data + start, data, before_wrap);
		memcpy(ring->data, (const uint8_t *)data + before_wrap, size - before_wrap);
	} else if (size) {
		memcpy(ring->data + start, data, size);
	}
	return position + size;
}

static uint64_t copy_out(const struct ring *ring, uint64_t position, void *data, size_t size)
{
	size_t start = position & (ring->size - 1), before_wrap = MIN(size, ring->size - start);

	memcpy(data, ring->data + start, before_wrap);
	memcpy((uint8_t *)data + before_wrap, ring->data, size - before_wrap);
	return position + size;
}

bool ring_push(struct ring *ring, const struct bytes parts[RING_PARTS])
{
	uint64_t head = atomic_load_explicit(&ring->head, memory_order_relaxed);
	uint64_t tail = atomic_load_explicit(&ring->tail, memory_order_acquire);
	uint64_t size = 0;

	for (unsigned i = 0; i < RING_PARTS; i++)
		size += parts[i].size;
	if (size > RING_MAX_RECORD || sizeof(size) + size > ring->size - (head - tail))
		return false;
	head = copy_in(ring, head, &size, sizeof(size));
	for (unsigned i = 0; i < RING_PARTS; i++)
		head = copy_in(ring, head, parts[i].data, parts[i].size);
	atomic_store_explicit(&ring->head, head, memory_order_release);
	return true;
}

size_t ring_pop(struct ring *ring, void *out)
{
	uint64_t tail = atomic_load_explicit(&ring->tail, memory_order_relaxed), size;

	if (tail == atomic_load_explicit(&ring->head, memory_order_acquire))
		return 0;
	tail = copy_out(ring, tail, &size, sizeof(size));
	tail = copy_out(ring, tail, out, size);
	atomic_store_explicit(&ring->tail, tail, memory_order_release);
	return size;
}
