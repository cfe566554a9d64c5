/* virtio-rng, so that nothing in the guest waits for entropy. */
#include <sys/random.h>

#include "vmm/virtio.h"

static int64_t serve(struct virtio_device *device, unsigned queue,
		     const struct virtqueue_chain *chain)
{
	const struct iovec *buffer = &chain->buffers[0];
	ssize_t size;

	if (chain->readable)
		return VIRTIO_BAD_REQUEST;
	size = getrandom(buffer->iov_base, MIN(buffer->iov_len, GUEST_PAGE_SIZE), 0);
	return MAX(size, 0);
}

static const struct virtio_ops ops = { .id = VIRTIO_ID_RNG, .queues = 1, .serve = serve };

bool virtio_rng_attach(struct pci_bus *bus, GError **error)
{
	return virtio_attach(bus, g_new0(struct virtio_device, 1), &ops, -1, error);
}
