/* virtio-fs. A virtiofsd serves the queues; this hands them over by the vhost-user protocol. */
#include <linux/vhost_types.h>
#include <linux/virtio_fs.h>
#include <sys/socket.h>

#include "base/error.h"
#include "vmm/virtio.h"

/* From QEMU's docs/interop/vhost-user.rst. */
enum request {
	GET_FEATURES = 1,
	SET_FEATURES = 2,
	SET_OWNER = 3,
	SET_MEM_TABLE = 5,
	SET_VRING_NUM = 8,
	SET_VRING_ADDR = 9,
	SET_VRING_BASE = 10,
	GET_VRING_BASE = 11,
	SET_VRING_KICK = 12,
	SET_VRING_CALL = 13,
};

#define PROTOCOL_VERSION 1
#define REPLY_TIMEOUT_S 20

struct header {
	uint32_t request;
	uint32_t flags;
	uint32_t size;
};

struct memory_table {
	uint32_t count;
	uint32_t padding;
	struct {
		uint64_t gpa, size, host_address, file_offset;
	} regions[2];
};

struct share {
	struct virtio_device virtio;
	struct virtio_fs_config config;
};

/* Passes @copies of the descriptor @fd along. */
static bool tell(const struct share *share, enum request request, const void *payload, size_t size,
		 int fd, size_t copies)
{
	struct header header = { request, PROTOCOL_VERSION, (uint32_t)size };
	struct iovec parts[] = { { &header, sizeof(header) }, { (void *)payload, size } };
	const int fds[] = { fd, fd };
	union {
		struct cmsghdr header;
		char room[CMSG_SPACE(sizeof(fds))];
	} control = { .header = { CMSG_LEN(copies * sizeof(int)), SOL_SOCKET, SCM_RIGHTS } };
	struct msghdr message = {
		.msg_iov = parts,
		.msg_iovlen = G_N_ELEMENTS(parts),
		.msg_control = copies ? &control : NULL,
		.msg_controllen = copies ? CMSG_SPACE(copies * sizeof(int)) : 0,
	};

	memcpy(control.room + CMSG_LEN(0), fds, sizeof(fds));
	return TEMP_FAILURE_RETRY(sendmsg(share->virtio.fd, &message, MSG_NOSIGNAL)) ==
	       (ssize_t)(sizeof(header) + size);
}

/* For the two requests whose reply is eight bytes that we have no use for. */
static bool ask(const struct share *share, enum request request, const void *payload, size_t size)
{
	uint8_t reply[sizeof(struct header) + 8];

	return tell(share, request, payload, size, -1, 0) &&
	       TEMP_FAILURE_RETRY(recv(share->virtio.fd, reply, sizeof(reply), MSG_WAITALL)) ==
		       sizeof(reply);
}

static bool share_memory(const struct share *share)
{
	const struct ram *ram = &share->virtio.vm->ram;
	uint64_t low = ram_low_size(ram), host = (uintptr_t)ram->host;
	struct memory_table table = {
		.count = ram->size > low ? 2 : 1,
		.regions = { { 0, low, host, 0 },
			     { RAM_HIGH_GPA, ram->size - low, host + low, low } },
	};

	return tell(share, SET_MEM_TABLE, &table, 8 + table.count * sizeof(table.regions[0]),
		    ram->fd, table.count);
}

static bool share_queue(const struct share *share, unsigned index)
{
	const struct virtqueue *queue = &share->virtio.queues[index];
	struct vhost_vring_state size = { index, queue->size }, base = { index, 0 };
	struct vhost_vring_addr rings = {
		.index = index,
		.desc_user_addr = (uintptr_t)queue->descriptors,
		.avail_user_addr = (uintptr_t)queue->available,
		.used_user_addr = (uintptr_t)queue->used,
	};
	uint64_t which = index;

	return queue->enabled && tell(share, SET_VRING_NUM, &size, sizeof(size), -1, 0) &&
	       tell(share, SET_VRING_BASE, &base, sizeof(base), -1, 0) &&
	       tell(share, SET_VRING_ADDR, &rings, sizeof(rings), -1, 0) &&
	       tell(share, SET_VRING_CALL, &which, sizeof(which),
		    virtio_call_fd(&share->virtio, index), 1) &&
	       tell(share, SET_VRING_KICK, &which, sizeof(which), share->virtio.kick_fds[index], 1);
}

static bool activate(struct virtio_device *device)
{
	const struct share *share = (const struct share *)device;

	return tell(share, SET_FEATURES, &device->driver_features, sizeof(uint64_t), -1, 0) &&
	       share_memory(share) && share_queue(share, 0) && share_queue(share, 1);
}

/* Asking for a ring's position is how the protocol stops it. */
static void reset(struct virtio_device *device)
{
	for (unsigned index = 0; index < device->ops->queues; index++)
		ask((const struct share *)device, GET_VRING_BASE,
		    &(struct vhost_vring_state){ index, 0 }, sizeof(struct vhost_vring_state));
}

static const struct virtio_ops ops = {
	.id = VIRTIO_ID_FS,
	.queues = 2, /* one of high priority, and one for requests */
	.features = 1U << VIRTIO_RING_F_INDIRECT_DESC | 1U << VIRTIO_RING_F_EVENT_IDX,
	.activate = activate,
	.reset = reset,
};

bool virtio_fs_attach(struct pci_bus *bus, const char *tag, int fd, GError **error)
{
	struct timeval timeout = { .tv_sec = REPLY_TIMEOUT_S };
	struct share *share = g_new0(struct share, 1);

	share->virtio.config =
		(struct bytes){ (const uint8_t *)&share->config, sizeof(share->config) };
	g_strlcpy((char *)share->config.tag, tag, sizeof(share->config.tag));
	share->config.num_request_queues = 1;
	if (!virtio_attach(bus, &share->virtio, &ops, fd, error))
		return false;
	setsockopt(fd, SOL_SOCKET, SO_RCVTIMEO, &timeout, sizeof(timeout));
	if (!tell(share, SET_OWNER, NULL, 0, -1, 0) || !ask(share, GET_FEATURES, NULL, 0))
		return fail(error, "virtiofsd does not answer: %s", g_strerror(errno));
	return true;
}
