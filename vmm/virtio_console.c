/* virtio-console with one port, the guest's hvc0, whose line is a stream socket. */
#include <sys/socket.h>

#include "vmm/virtio.h"

static int64_t serve(struct virtio_device *device, unsigned queue,
		     const struct virtqueue_chain *chain)
{
	const struct iovec *buffers = chain->buffers;
	ssize_t size;

	if (chain->readable != (queue == VIRTIO_TRANSMIT ? chain->count : 0))
		return VIRTIO_BAD_REQUEST;
	if (queue == VIRTIO_RECEIVE) {
		size = recv(device->fd, buffers[0].iov_base, buffers[0].iov_len, MSG_DONTWAIT);
		return size > 0 ? size : VIRTIO_NOT_YET;
	}
	for (unsigned i = 0; i < chain->count; i++)
		vm_send(device->vm, device->fd, buffers[i].iov_base, buffers[i].iov_len);
	return 0;
}

static const struct virtio_ops ops = { .id = VIRTIO_ID_CONSOLE, .queues = 2, .serve = serve };

bool virtio_console_attach(struct pci_bus *bus, int fd, GError **error)
{
	return virtio_attach(bus, g_new0(struct virtio_device, 1), &ops, fd, error);
}
