#include "vmm/virtio.h"

#include <linux/virtio_config.h>
#include <linux/virtio_pci.h>
#include <sys/eventfd.h>

#include "base/error.h"
#include "vmm/irq.h"

#define VENDOR_ID 0x1af4
#define FIRST_DEVICE_ID 0x1040
#define CLASS_OTHER 0xff00
#define FIRST_CAPABILITY 0x40
#define INTERRUPT_QUEUE 1

/* The BAR holds the four kinds of registers a page each, in the order of their type numbers. */
#define REGION_SIZE 0x1000
#define NOTIFY_OFFSET ((VIRTIO_PCI_CAP_NOTIFY_CFG - 1ULL) * REGION_SIZE)
#define MSIX_OFFSET ((uint64_t)VIRTIO_PCI_CAP_DEVICE_CFG * REGION_SIZE)
#define MSIX_CAPABILITY \
	(FIRST_CAPABILITY + VIRTIO_PCI_CAP_DEVICE_CFG * sizeof(struct virtio_pci_notify_cap))
#define NOTIFY_STRIDE 4

static uint64_t offered_features(const struct virtio_device *device)
{
	return device->ops->features | 1ULL << VIRTIO_F_VERSION_1;
}

static unsigned config_source(const struct virtio_device *device)
{
	return device->ops->queues;
}

static bool take_event(const struct virtio_device *device, unsigned source)
{
	eventfd_t count;

	return eventfd_read(device->msix.sources[source].fd, &count) == 0;
}

/* Nothing more is served until the driver resets the device. */
static void break_device(struct virtio_device *device)
{
	device->status |= VIRTIO_CONFIG_S_NEEDS_RESET;
	device->interrupt_status |= VIRTIO_PCI_ISR_CONFIG;
	eventfd_write(device->msix.sources[config_source(device)].fd, 1);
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
		eventfd_write(virtio_call_fd(device, index), 1);
}

static void serve_queues(void *context)
{
	struct virtio_device *device = context;
	LOCKED(&device->lock);

	for (unsigned index = 0; index < device->ops->queues; index++)
		serve_queue(device, index);
}

/* For a driver that does not use MSI-X. */
static void drive_pin(void *context)
{
	struct virtio_device *device = context;
	LOCKED(&device->lock);

	if (msix_is_enabled(&device->msix))
		return;
	for (unsigned source = 0; source < device->msix.count; source++)
		if (take_event(device, source) && source != config_source(device))
			device->interrupt_status |= INTERRUPT_QUEUE;
	if (device->interrupt_status)
		pci_set_irq(&device->pci, true);
}

static void bind_doorbells(const struct virtio_device *device, bool bound)
{
	for (uint64_t index = 0; device->doorbells_gpa && index < device->ops->queues; index++)
		irq_bind_doorbell(device->vm, device->doorbells_gpa + index * NOTIFY_STRIDE,
				  device->kick_fds[index], bound);
}

/* Moving an ioeventfd is slow, so the doorbells follow the BAR only while a driver is active. */
static void place_doorbells(struct virtio_device *device)
{
	uint64_t bar = device->status & VIRTIO_CONFIG_S_DRIVER_OK ? pci_bar_gpa(&device->pci) : 0;
	uint64_t gpa = bar ? bar + NOTIFY_OFFSET : 0;

	if (gpa == device->doorbells_gpa)
		return;
	bind_doorbells(device, false);
	device->doorbells_gpa = gpa;
	bind_doorbells(device, true);
}

static void follow_config(void *context)
{
	struct virtio_device *device = context;

	g_mutex_lock(&device->lock);
	place_doorbells(device);
	msix_follow_config(&device->msix);
	if (msix_is_enabled(&device->msix))
		pci_set_irq(&device->pci, false);
	g_mutex_unlock(&device->lock);
	drive_pin(device);
}

static void reset(struct virtio_device *device)
{
	if ((device->status & VIRTIO_CONFIG_S_DRIVER_OK) && device->ops->reset)
		device->ops->reset(device);
	for (unsigned index = 0; index < device->ops->queues; index++)
		device->queues[index] = (struct virtqueue){ .size = VIRTQUEUE_MAX_SIZE };
	for (unsigned source = 0; source < device->msix.count; source++) {
		msix_set_vector(&device->msix, source, MSIX_NO_VECTOR);
		take_event(device, source);
	}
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
	place_doorbells(device);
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

	if (queue && offset == VIRTIO_PCI_COMMON_Q_MSIX)
		msix_set_vector(&device->msix, device->queue_select, (uint16_t)value);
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
	case VIRTIO_PCI_COMMON_MSIX:
		msix_set_vector(&device->msix, config_source(device), (uint16_t)value);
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
	const struct msix_source *sources = device->msix.sources;
	const struct virtio_pci_common_cfg common = {
		.device_feature_select = device->device_feature_select,
		.device_feature = get_half(offered_features(device), device->device_feature_select),
		.guest_feature_select = device->driver_feature_select,
		.guest_feature = get_half(device->driver_features, device->driver_feature_select),
		.msix_config = sources[config_source(device)].vector,
		.num_queues = (uint16_t)device->ops->queues,
		.device_status = device->status,
		.queue_select = device->queue_select,
		.queue_size = queue ? queue->size : 0,
		.queue_msix_vector = queue ? sources[device->queue_select].vector : MSIX_NO_VECTOR,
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
	} else if (io->offset >= MSIX_OFFSET) {
		msix_serve(&device->msix, io->offset - MSIX_OFFSET, io);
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
				.cap_next = (uint8_t)(place + sizeof(capability)),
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
	msix_clear(&device->msix);
	if (device->ops->destroy)
		device->ops->destroy(device);
	g_free(device);
}

static bool open_queues(struct virtio_device *device)
{
	bool complete = true;

	for (unsigned index = 0; index < device->ops->queues; index++) {
		device->queues[index].size = VIRTQUEUE_MAX_SIZE;
		device->kick_fds[index] = eventfd(0, EFD_CLOEXEC | EFD_NONBLOCK);
		complete &= device->kick_fds[index] >= 0;
		if (complete && device->ops->serve)
			vm_watch(device->vm, device->kick_fds[index], serve_queues, device);
	}
	return complete;
}

bool virtio_attach(struct pci_bus *bus, struct virtio_device *device, const struct virtio_ops *ops,
		   int fd, GError **error)
{
	device->ops = ops;
	device->fd = fd;
	device->vm = pci_vm(bus);
	device->pci.handler = serve_bar;
	device->pci.configured = follow_config;
	device->pci.context = device;
	vm_own_device(device->vm, device, destroy);
	describe(device);
	if (!open_queues(device) ||
	    !msix_init(&device->msix, device->vm, &device->pci, device->ops->queues + 1,
		       MSIX_CAPABILITY, MSIX_OFFSET))
		return fail(error, "cannot make a virtio device: %s", g_strerror(errno));
	for (unsigned source = 0; source < device->msix.count; source++)
		vm_watch(device->vm, device->msix.sources[source].fd, drive_pin, device);
	if (fd >= 0 && ops->serve)
		vm_watch(device->vm, fd, serve_queues, device);
	return pci_add(bus, &device->pci, error);
}
