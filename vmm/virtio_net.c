/* virtio-net without offloads, whose wire is a datagram socket with a frame in each datagram. */
#include <linux/if_ether.h>
#include <linux/virtio_net.h>
#include <sys/socket.h>

#include "vmm/virtio.h"

struct packet {
	struct virtio_net_hdr_v1 header;
	uint8_t frame[ETH_FRAME_LEN + 4]; /* with a VLAN tag */
};

static uint64_t chain_size(const struct virtqueue_chain *chain)
{
	uint64_t size = 0;

	for (unsigned i = 0; i < chain->count; i++)
		size += chain->buffers[i].iov_len;
	return size;
}

static int64_t receive(const struct virtio_device *device, const struct virtqueue_chain *chain)
{
	struct packet packet = { .header.num_buffers = 1 };
	ssize_t got;
	size_t size;

	/* The specification has the driver give room for a whole frame. */
	if (chain->readable || chain_size(chain) < sizeof(packet.header) + ETH_FRAME_LEN)
		return VIRTIO_BAD_REQUEST;
	got = recv(device->fd, packet.frame, ETH_FRAME_LEN, MSG_DONTWAIT);
	if (got <= 0)
		return VIRTIO_NOT_YET;
	size = sizeof(packet.header) + (size_t)got;
	for (size_t i = 0, done = 0, part; done < size; i++, done += part) {
		part = MIN(chain->buffers[i].iov_len, size - done);
		memcpy(chain->buffers[i].iov_base, (uint8_t *)&packet + done, part);
	}
	return (int64_t)size;
}

static int64_t transmit(const struct virtio_device *device, const struct virtqueue_chain *chain)
{
	uint64_t size = chain_size(chain);
	struct packet packet;

	if (chain->readable != chain->count || size < sizeof(packet.header))
		return VIRTIO_BAD_REQUEST;
	/* A guest that raises its MTU loses such frames, as it would on a wire. */
	if (size > sizeof(packet))
		return 0;
	for (size_t i = 0, done = 0; i < chain->count; done += chain->buffers[i++].iov_len)
		memcpy((uint8_t *)&packet + done, chain->buffers[i].iov_base,
		       chain->buffers[i].iov_len);
	vm_send(device->vm, device->fd, packet.frame, size - sizeof(packet.header));
	return 0;
}

static int64_t serve(struct virtio_device *device, unsigned queue,
		     const struct virtqueue_chain *chain)
{
	return (queue == VIRTIO_RECEIVE ? receive : transmit)(device, chain);
}

static const struct virtio_ops ops = {
	.id = VIRTIO_ID_NET,
	.queues = 2,
	.features = 1U << VIRTIO_NET_F_MAC,
	.serve = serve,
};

bool virtio_net_attach(struct pci_bus *bus, int fd, GError **error)
{
	/* QEMU's default address, so that a disk's network settings work on KVM and on QEMU. */
	static const uint8_t address[ETH_ALEN] = { 0x52, 0x54, 0x00, 0x12, 0x34, 0x56 };
	struct virtio_device *device = g_new0(struct virtio_device, 1);

	device->config = (struct bytes){ address, sizeof(address) };
	return virtio_attach(bus, device, &ops, fd, error);
}
