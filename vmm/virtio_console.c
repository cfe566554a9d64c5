/* virtio-console with one port, the guest's hvc0, whose line is a stream socket. */
#include "vmm/stream.h"
#include "vmm/virtio.h"

enum {
	QUEUE_RECEIVE,
	QUEUE_TRANSMIT
};

struct console {
	struct virtio_device virtio;
	int fd;
};

static int64_t serve(struct virtio_device *device, unsigned queue,
		     const struct virtqueue_chain *chain)
{
	const struct console *console = (const struct console *)device;
	const struct iovec *buffers = chain->buffers;
	ssize_t size;

	if (chain->readable != (queue == QUEUE_TRANSMIT ? chain->count : 0))
		return VIRTIO_BAD_REQUEST;
	if (queue == QUEUE_RECEIVE) {
		size = recv(console->fd, buffers[0].iov_base, buffers[0].iov_len, MSG_DONTWAIT);
		return size > 0 ? size : VIRTIO_NOT_YET;
	}
	for (unsigned i = 0; i < chain->count; i++)
		stream_send(device->vm, console->fd, buffers[i].iov_base, buffers[i].iov_len);
	return 0;
}

static const struct virtio_ops ops = { .id = VIRTIO_ID_CONSOLE, .queues = 2, .serve = serve };

bool virtio_console_attach(struct pci_bus *bus, int fd, GError **error)
{
	struct console *console = g_new0(struct console, 1);

	console->virtio.ops = &ops;
	console->fd = fd;
	if (!virtio_attach(bus, &console->virtio, error))
		return false;
	vm_watch(pci_vm(bus), fd, virtio_poll, console);
	return true;
}
