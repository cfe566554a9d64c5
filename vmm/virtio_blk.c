/* virtio-blk, with an optional overlay that takes the writes. */
#include <linux/virtio_blk.h>

#include "base/error.h"
#include "vmm/virtio.h"

#define SECTOR_SIZE ((uint64_t)512)

struct disk {
	struct virtio_device virtio;
	struct virtio_blk_config config;
	struct storage *image;
	struct storage *overlay; /* sparse, with each sector at its own offset */
	uint8_t *written;	 /* with an overlay: a bit for each sector that is in it */
	struct virtio_blk_errors *errors;
};

static bool keep_errno(_Atomic int *kept)
{
	*kept = errno;
	return false;
}

static bool is_written(const struct disk *disk, uint64_t sector)
{
	return disk->written && (disk->written[sector / 8] >> sector % 8 & 1);
}

static bool read_sectors(const struct disk *disk, uint64_t sector, uint64_t count, uint8_t *data)
{
	for (uint64_t run; count; count -= run, sector += run, data += run * SECTOR_SIZE) {
		bool written = is_written(disk, sector);
		struct storage *source = written ? disk->overlay : disk->image;

		for (run = 1; run < count && is_written(disk, sector + run) == written;)
			run++;
		if (!source->read(source, data, run * SECTOR_SIZE, sector * SECTOR_SIZE))
			return keep_errno(&disk->errors->read);
	}
	return true;
}

static bool write_sectors(struct disk *disk, uint64_t sector, uint64_t count, const uint8_t *data)
{
	struct storage *target = disk->overlay ?: disk->image;

	if (!target->write(target, data, count * SECTOR_SIZE, sector * SECTOR_SIZE))
		return keep_errno(&disk->errors->write);
	for (; disk->written && count; count--, sector++)
		disk->written[sector / 8] |= (uint8_t)(1U << sector % 8);
	return true;
}

static bool flush(struct disk *disk)
{
	return disk->written || disk->image->flush(disk->image) || keep_errno(&disk->errors->write);
}

static bool transfer(struct disk *disk, const struct virtio_blk_outhdr *request,
		     const struct virtqueue_chain *chain, uint64_t *filled)
{
	bool writes = request->type == VIRTIO_BLK_T_OUT;
	uint64_t sector = request->sector;

	if (chain->readable != (writes ? chain->count - 1 : 1))
		return false;
	for (unsigned i = 1; i < chain->count - 1; i++) {
		const struct iovec *buffer = &chain->buffers[i];
		uint64_t count = buffer->iov_len / SECTOR_SIZE;

		if (buffer->iov_len % SECTOR_SIZE || sector > disk->config.capacity ||
		    count > disk->config.capacity - sector)
			return false;
		if (writes ? !write_sectors(disk, sector, count, buffer->iov_base) :
			     !read_sectors(disk, sector, count, buffer->iov_base))
			return false;
		sector += count;
		*filled += writes ? 0 : buffer->iov_len;
	}
	return true;
}

/* A request is a header, the data, and a byte for its status, each in buffers of its own. */
static int64_t serve(struct virtio_device *device, unsigned queue,
		     const struct virtqueue_chain *chain)
{
	const struct iovec *last = &chain->buffers[chain->count - 1];
	struct disk *disk = (struct disk *)device;
	uint8_t status = VIRTIO_BLK_S_UNSUPP;
	struct virtio_blk_outhdr request;
	uint64_t filled = 1;

	if (!chain->readable || chain->readable == chain->count ||
	    chain->buffers[0].iov_len != sizeof(request) || last->iov_len != 1)
		return VIRTIO_BAD_REQUEST;
	memcpy(&request, chain->buffers[0].iov_base, sizeof(request));
	if (request.type == VIRTIO_BLK_T_IN || request.type == VIRTIO_BLK_T_OUT)
		status = transfer(disk, &request, chain, &filled) ? VIRTIO_BLK_S_OK :
								    VIRTIO_BLK_S_IOERR;
	else if (request.type == VIRTIO_BLK_T_FLUSH)
		status = flush(disk) ? VIRTIO_BLK_S_OK : VIRTIO_BLK_S_IOERR;
	*(uint8_t *)last->iov_base = status;
	return (uint32_t)filled;
}

static void destroy(struct virtio_device *device)
{
	struct disk *disk = (struct disk *)device;

	disk->image->free(disk->image);
	if (disk->overlay)
		disk->overlay->free(disk->overlay);
	g_free(disk->written);
}

static const struct virtio_ops ops = {
	.id = VIRTIO_ID_BLOCK,
	.queues = 1,
	.features = 1U << VIRTIO_BLK_F_SEG_MAX | 1U << VIRTIO_BLK_F_FLUSH,
	.serve = serve,
	.destroy = destroy,
};

bool virtio_blk_attach(struct pci_bus *bus, struct storage *storage, int overlay_fd,
		       struct virtio_blk_errors *errors, GError **error)
{
	struct disk *disk = g_new0(struct disk, 1);

	disk->virtio.config =
		(struct bytes){ (const uint8_t *)&disk->config, sizeof(disk->config) };
	disk->config.capacity = storage->size / SECTOR_SIZE;
	disk->config.seg_max = VIRTQUEUE_MAX_SIZE / 2 - 2;
	disk->image = storage;
	disk->errors = errors;
	disk->overlay = overlay_fd >= 0 ? storage_of_file(overlay_fd) : NULL;
	if (overlay_fd >= 0)
		disk->written = g_try_malloc0(disk->config.capacity / 8 + 1);
	if (!virtio_attach(bus, &disk->virtio, &ops, -1, error))
		return false;
	return overlay_fd < 0 || disk->written ||
	       fail(error, "the disk is too large to keep track of its changes");
}
