#include "vmm/virtio.h"

#include <errno.h>
#include <linux/virtio_config.h>
#include <linux/virtio_pci.h>
#include <sys/eventfd.h>

#include "x86/error.h"

#define VENDOR_ID 0x1af4
#define FIRST_DEVICE_ID 0x1040
#define CLASS_OTHER 0xff00
#define FIRST_CAPABILITY 0x40
#define INTERRUPT_QUEUE 1

/* The BAR holds the four kinds of registers a page each, in the order of their type numbers. */
#define REGION_SIZE 0x1000
#define NOTIFY_STRIDE 4

static uint64_t offered_features(const struct virtio_device *device)
{
	return device->ops->features | 1ULL << VIRTIO_F_VERSION_1;
}

static void raise_interrupt(struct virtio_device *device, uint8_t cause)
{
	device->interrupt_status |= cause;
	pci_set_irq(&device->pci, true);
}

/* Nothing more is served until the driver resets the device. */
static void break_device(struct virtio_device *device)
{
	device->status |= VIRTIO_CONFIG_S_NEEDS_RESET;
	raise_interrupt(device, VIRTIO_PCI_ISR_CONFIG);
}

static bool is_live(const struct virtio_device *device)
{
	return (device->status & (VIRTIO_CONFIG_S_DRIVER_OK | VIRTIO_CONFIG_S_NEEDS_RESET)) ==
	       VIRTIO_CONFIG_S_DRIVER_OK;
}

static void serve_queue(struct virtio_device *device, unsigned index)
{
	struct virtqueue *queue = &device->queues[index];
	struct virtqueue_chain chain;
	unsigned served = 0;

	/* One ring's worth at a time, so that a guest cannot keep the I/O thread to itself. */
	for (; served < queue->size && is_live(device); served++) {
		enum virtqueue_result result = virtqueue_peek(queue, &device->vm->ram, &chain);
		int64_t written = result == VIRTQUEUE_EMPTY ? VIRTIO_NOT_YET : VIRTIO_BAD_REQUEST;

		if (result == VIRTQUEUE_READY)
			written = device->ops->serve(device, index, &chain);
		if (written == VIRTIO_BAD_REQUEST)
			break_device(device);
		if (written < 0)
			break;
		virtqueue_complete(queue, &chain, (uint32_t)written);
	}
	if (served && served == queue->size)
		eventfd_write(device->kick_fds[index], 1);
	if (served && virtqueue_wants_interrupt(queue))
		raise_interrupt(device, INTERRUPT_QUEUE);
}

void virtio_poll(void *context)
{
	struct virtio_device *device = context;

	g_mutex_lock(&device->lock);
	for (unsigned index = 0; index < device->ops->queues; index++)
		serve_queue(device, index);
	g_mutex_unlock(&device->lock);
}

void virtio_interrupt(void *context)
{
	struct virtio_device *device = context;

	g_mutex_lock(&device->lock);
	raise_interrupt(device, INTERRUPT_QUEUE);
	g_mutex_unlock(&device->lock);
}

static void reset(struct virtio_device *device)
{
	if ((device->status & VIRTIO_CONFIG_S_DRIVER_OK) && device->ops->reset)
		device->ops->reset(device);
	for (unsigned index = 0; index < device->ops->queues; index++)
		device->queues[index] = (struct virtqueue){ .size = VIRTQUEUE_MAX_SIZE };
	device->driver_features = 0;
	device->status = device->interrupt_status = 0;
	pci_set_irq(&device->pci, false);
}

static void set_status(struct virtio_device *device, uint8_t status)
{
	bool starts = status & ~device->status & VIRTIO_CONFIG_S_DRIVER_OK;

	if (!status)
		reset(device);
	device->status |= status;
	if (starts && device->ops->activate && !device->ops->activate(device))
		break_device(device);
	for (unsigned index = 0; starts && index < device->ops->queues; index++)
		eventfd_write(device->kick_fds[index], 1);
}

static void set_half(uint64_t *whole, bool high, uint64_t half)
{
	*whole = high ? (uint32_t)*whole | half << 32 : (*whole >> 32) << 32 | (uint32_t)half;
}

static struct virtqueue *selected_queue(struct virtio_device *device)
{
	return device->queue_select < device->ops->queues ? &device->queues[device->queue_select] :
							    NULL;
}

static void write_queue(struct virtio_device *device, uint64_t offset, uint64_t value)
{
	struct virtqueue *queue = selected_queue(device);

	if (!queue || queue->enabled)
		return;
	if (offset == VIRTIO_PCI_COMMON_Q_SIZE)
		queue->size = (uint16_t)value;
	else if (offset == VIRTIO_PCI_COMMON_Q_ENABLE && !virtqueue_enable(queue, &device->vm->ram))
		break_device(device);
	else if (align_down(offset, 8) == VIRTIO_PCI_COMMON_Q_DESCLO)
		set_half(&queue->descriptors_gpa, offset & 4, value);
	else if (align_down(offset, 8) == VIRTIO_PCI_COMMON_Q_AVAILLO)
		set_half(&queue->available_gpa, offset & 4, value);
	else if (align_down(offset, 8) == VIRTIO_PCI_COMMON_Q_USEDLO)
		set_half(&queue->used_gpa, offset & 4, value);
}

static void write_common(struct virtio_device *device, uint64_t offset, uint64_t value)
{
	switch (offset) {
	case VIRTIO_PCI_COMMON_DFSELECT:
		device->device_feature_select = (uint32_t)value;
		break;
	case VIRTIO_PCI_COMMON_GFSELECT:
		device->driver_feature_select = (uint32_t)value;
		break;
	case VIRTIO_PCI_COMMON_GF:
		if (device->driver_feature_select < 2)
			set_half(&device->driver_features, device->driver_feature_select, value);
		device->driver_features &= offered_features(device);
		break;
	case VIRTIO_PCI_COMMON_STATUS:
		set_status(device, (uint8_t)value);
		break;
	case VIRTIO_PCI_COMMON_Q_SELECT:
		device->queue_select = (uint16_t)value;
		break;
	default:
		write_queue(device, offset, value);
	}
}

static uint32_t get_half(uint64_t whole, uint32_t select)
{
	return select < 2 ? (uint32_t)(whole >> 32 * select) : 0;
}

static void read_common(struct virtio_device *device, const struct io *io)
{
	const struct virtqueue *queue = selected_queue(device);
	const struct virtio_pci_common_cfg common = {
		.device_feature_select = device->device_feature_select,
		.device_feature = get_half(offered_features(device), device->device_feature_select),
		.guest_feature_select = device->driver_feature_select,
		.guest_feature = get_half(device->driver_features, device->driver_feature_select),
		.msix_config = VIRTIO_MSI_NO_VECTOR,
		.num_queues = (uint16_t)device->ops->queues,
		.device_status = device->status,
		.queue_select = device->queue_select,
		.queue_size = queue ? queue->size : 0,
		.queue_msix_vector = VIRTIO_MSI_NO_VECTOR,
		.queue_enable = queue && queue->enabled,
		.queue_notify_off = device->queue_select,
	};

	io_return_from(io, io->offset, (struct bytes){ (const uint8_t *)&common, sizeof(common) });
}

static void serve_bar(void *context, const struct io *io)
{
	uint64_t type = io->offset / REGION_SIZE + 1, offset = io->offset % REGION_SIZE;
	struct virtio_device *device = context;

	if (type == VIRTIO_PCI_CAP_NOTIFY_CFG) {
		if (io->write && offset / NOTIFY_STRIDE < device->ops->queues)
			eventfd_write(device->kick_fds[offset / NOTIFY_STRIDE], 1);
		return;
	}
	g_mutex_lock(&device->lock);
	if (type == VIRTIO_PCI_CAP_COMMON_CFG && io->write) {
		write_common(device, offset, io_value(io));
	} else if (type == VIRTIO_PCI_CAP_COMMON_CFG) {
		read_common(device, io);
	} else if (type == VIRTIO_PCI_CAP_DEVICE_CFG) {
		io_return_from(io, offset, device->config);
	} else if (!io->write) {
		io_return(io, device->interrupt_status);
		device->interrupt_status = 0;
		pci_set_irq(&device->pci, false);
	}
	g_mutex_unlock(&device->lock);
}

static void describe(struct virtio_device *device)
{
	struct pci_device *pci = &device->pci;
	uint8_t place = FIRST_CAPABILITY;

	pci_set_config(pci, PCI_VENDOR_ID, 2, VENDOR_ID);
	pci_set_config(pci, PCI_DEVICE_ID, 2, FIRST_DEVICE_ID + device->ops->id);
	pci_set_config(pci, PCI_REVISION_ID, 1, 1);
	pci_set_config(pci, PCI_CLASS_DEVICE, 2, CLASS_OTHER);
	pci_set_config(pci, PCI_SUBSYSTEM_VENDOR_ID, 2, VENDOR_ID);
	pci_set_config(pci, PCI_STATUS, 2, PCI_STATUS_CAP_LIST);
	pci_set_config(pci, PCI_CAPABILITY_LIST, 1, place);
	for (uint8_t type = VIRTIO_PCI_CAP_COMMON_CFG; type <= VIRTIO_PCI_CAP_DEVICE_CFG; type++) {
		struct virtio_pci_notify_cap capability = {
			.cap = {
				.cap_vndr = PCI_CAP_ID_VNDR,
				.cap_next = type < VIRTIO_PCI_CAP_DEVICE_CFG ?
						    (uint8_t)(place + sizeof(capability)) : 0,
				.cap_len = sizeof(capability),
				.cfg_type = type,
				.offset = (type - 1U) * REGION_SIZE,
				.length = REGION_SIZE,
			},
			.notify_off_multiplier = NOTIFY_STRIDE,
		};

		memcpy(pci->config + place, &capability, sizeof(capability));
		place = capability.cap.cap_next;
	}
}

static void destroy(void *context)
{
	struct virtio_device *device = context;

	for (unsigned index = 0; index < device->ops->queues; index++)
		fd_close(&device->kick_fds[index]);
	if (device->ops->destroy)
		device->ops->destroy(device);
	g_free(device);
}

bool virtio_attach(struct pci_bus *bus, struct virtio_device *device, GError **error)
{
	bool complete = true;

	device->vm = pci_vm(bus);
	device->pci.handler = serve_bar;
	device->pci.context = device;
	vm_own_device(device->vm, device, destroy);
	for (unsigned index = 0; index < device->ops->queues; index++) {
		device->queues[index].size = VIRTQUEUE_MAX_SIZE;
		device->kick_fds[index] = eventfd(0, EFD_CLOEXEC | EFD_NONBLOCK);
		complete &= device->kick_fds[index] >= 0;
		if (complete && device->ops->serve)
			vm_watch(device->vm, device->kick_fds[index], virtio_poll, device);
	}
	if (!complete)
		return fail(error, "cannot make a virtio device: %s", g_strerror(errno));
	describe(device);
	return pci_add(bus, &device->pci, error);
}
