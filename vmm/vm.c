#include "vmm/vm.h"

#include <fcntl.h>
#include <linux/kvm.h>
#include <poll.h>
#include <sys/epoll.h>
#include <sys/eventfd.h>
#include <sys/ioctl.h>
#include <sys/socket.h>

#include "base/error.h"
#include "base/text.h"
#include "vmm/cpuid.h"
#include "vmm/pmu.h"
#include "vmm/vcpu.h"
#include "vmm/xsave.h"

/* Three pages that Intel's VMX needs for real mode, just below the firmware's usual place. */
#define TSS_GPA 0xfffbd000UL

struct range {
	enum io_space space;
	uint64_t base;
	uint64_t size;
	io_handler *handler;
	void *device;
};

struct callback {
	void (*function)(void *device);
	void *device;
};

static bool open_kvm(struct vm *vm, GError **error)
{
	static const struct {
		int number;
		const char *name;
	} needed[] = {
		{ KVM_CAP_IRQCHIP, "KVM_CAP_IRQCHIP" },
		{ KVM_CAP_IRQFD, "KVM_CAP_IRQFD" },
		{ KVM_CAP_PIT2, "KVM_CAP_PIT2" },
		{ KVM_CAP_IMMEDIATE_EXIT, "KVM_CAP_IMMEDIATE_EXIT" },
		{ KVM_CAP_SYNC_REGS, "KVM_CAP_SYNC_REGS" },
	};

	vm->kvm_fd = open("/dev/kvm", O_RDWR | O_CLOEXEC);
	if (vm->kvm_fd < 0 && (errno == EACCES || errno == EPERM))
		return fail(error,
			    "no permission to open /dev/kvm\n"
			    "Join its group with 'sudo usermod -aG kvm $USER', then log in again.");
	if (vm->kvm_fd < 0)
		return fail(error,
			    "cannot open /dev/kvm: %s\n"
			    "Turn on VT-x or AMD-V (in a VM: nested virtualization), and load "
			    "kvm_intel or kvm_amd.",
			    g_strerror(errno));
	for (size_t i = 0; i < G_N_ELEMENTS(needed); i++)
		if (ioctl(vm->kvm_fd, KVM_CHECK_EXTENSION, needed[i].number) <= 0)
			return fail(
				error,
				"this host's KVM lacks %s\nUse Linux 4.17 or later on the host.",
				needed[i].name);
	return true;
}

static bool map_ram(const struct vm *vm, uint32_t slot, uint64_t gpa, uint64_t size)
{
	struct kvm_userspace_memory_region region = {
		.slot = slot,
		.guest_phys_addr = gpa,
		.memory_size = size,
		.userspace_addr = (uintptr_t)ram_at(&vm->ram, gpa, size),
	};

	return !size || ioctl(vm->fd, KVM_SET_USER_MEMORY_REGION, &region) == 0;
}

static bool create_machine(struct vm *vm, GError **error)
{
	struct kvm_pit_config pit = { .flags = KVM_PIT_SPEAKER_DUMMY };
	/* While the PIT makes up for missed ticks, AMD's AVIC is off and each IPI is an exit. */
	struct kvm_reinject_control ticks = { .pit_reinject = false };
	uint64_t low = ram_low_size(&vm->ram);

	vm->fd = (int)TEMP_FAILURE_RETRY(ioctl(vm->kvm_fd, KVM_CREATE_VM, 0));
	vm->end_fd = eventfd(0, EFD_CLOEXEC);
	vm->epoll_fd = epoll_create1(EPOLL_CLOEXEC);
	if (vm->fd < 0 || vm->end_fd < 0 || vm->epoll_fd < 0 ||
	    ioctl(vm->fd, KVM_SET_TSS_ADDR, TSS_GPA) < 0 || !map_ram(vm, 0, 0, low) ||
	    !map_ram(vm, 1, RAM_HIGH_GPA, vm->ram.size - low) ||
	    ioctl(vm->fd, KVM_CREATE_IRQCHIP, 0) < 0 || ioctl(vm->fd, KVM_CREATE_PIT2, &pit) < 0 ||
	    ioctl(vm->fd, KVM_REINJECT_CONTROL, &ticks) < 0 ||
	    !(vm->cpuid = cpuid_supported(vm->kvm_fd)))
		return fail(error,
			    "KVM cannot create a machine: %s\n"
			    "Stop any other hypervisor that holds the CPU, or use --accel tcg.",
			    g_strerror(errno));
	return true;
}

struct vm *vm_new(const struct vm_shape *shape, GError **error)
{
	OWNED(vm) vm = g_new0(struct vm, 1);

	vm->kvm_fd = vm->fd = vm->epoll_fd = vm->end_fd = -1;
	vm->vcpus = g_ptr_array_new_with_free_func((GDestroyNotify)vcpu_free);
	vm->ranges = g_array_new(false, false, sizeof(struct range));
	vm->devices = g_array_new(false, false, sizeof(struct callback));
	vm->hides_hypervisor = shape->hides_hypervisor;
	xsave_request_components();
	if (!open_kvm(vm, error) ||
	    !ram_create(&vm->ram, shape->memory_size, shape->shared_memory, error) ||
	    !create_machine(vm, error))
		return NULL;
	vm->has_pmu = !(shape->counted && pmu_is_mediated() && pmu_take_away(vm->fd)) &&
		      cpuid_has_pmu(vm->cpuid);
	for (unsigned index = 0; index < shape->cpus; index++) {
		struct vcpu *vcpu = vcpu_new(vm, index, shape->cpus, error);

		if (!vcpu)
			return NULL;
		g_ptr_array_add(vm->vcpus, vcpu);
	}
	return g_steal_pointer(&vm);
}

void vm_free(struct vm *vm)
{
	if (!vm)
		return;
	vm_stop(vm);
	for (guint i = vm->devices->len; i-- > 0;) {
		const struct callback *owned = &g_array_index(vm->devices, struct callback, i);

		owned->function(owned->device);
	}
	g_array_unref(vm->devices);
	g_array_unref(vm->ranges);
	g_clear_pointer(&vm->routes, g_array_unref);
	g_ptr_array_unref(vm->vcpus);
	fd_close(&vm->epoll_fd);
	fd_close(&vm->end_fd);
	fd_close(&vm->fd);
	fd_close(&vm->kvm_fd);
	ram_destroy(&vm->ram);
	g_free(vm->cpuid);
	g_free(vm->failure);
	g_free(vm);
}

static void *serve_io(void *argument)
{
	struct vm *vm = argument;
	struct epoll_event event;

	while (vm->end == VM_RUNNING) {
		const struct callback *watch;

		if (epoll_wait(vm->epoll_fd, &event, 1, -1) != 1)
			continue;
		watch = event.data.ptr;
		if (watch->function)
			watch->function(watch->device);
	}
	return NULL;
}

bool vm_prepare(struct vm *vm, const struct vcpu_hooks *hooks, GError **error)
{
	vm->hooks = *hooks;
	for (guint i = 0; i < vm->vcpus->len; i++)
		if (!vcpu_spawn(vm->vcpus->pdata[i], error))
			return false;
	vm_watch(vm, vm->end_fd, NULL, NULL);
	vm->io_thread = g_thread_try_new("io", serve_io, vm, error);
	return vm->io_thread;
}

void vm_start(struct vm *vm)
{
	LOCKED(&vm->lock);

	vm->released = true;
	g_cond_broadcast(&vm->release);
}

void vm_end(struct vm *vm, enum vm_end end)
{
	atomic_compare_exchange_strong(&vm->end, &(enum vm_end){ VM_RUNNING }, end);
	if (vm->end_fd >= 0)
		eventfd_write(vm->end_fd, 1);
}

void vm_fail(struct vm *vm, const char *format, ...)
{
	LOCKED(&vm->lock);

	if (!vm->failure)
		vm->failure = TEXT_OF_ARGUMENTS(format);
	vm_end(vm, VM_FAILED);
}

void vm_pause(struct vm *vm)
{
	g_mutex_lock(&vm->pause_lock);
	vm->pausing = true;
	for (guint i = 0; i < vm->vcpus->len; i++) {
		struct vcpu *vcpu = vm->vcpus->pdata[i];

		if (vcpu->in_guest)
			vcpu_kick(vcpu);
		while (vcpu->in_guest)
			g_usleep(10);
	}
}

void vm_resume(struct vm *vm)
{
	vm->pausing = false;
	g_mutex_unlock(&vm->pause_lock);
}

void vm_stop(struct vm *vm)
{
	vm_end(vm, VM_STOPPED);
	vm_start(vm);
	for (guint i = 0; i < vm->vcpus->len; i++)
		vcpu_join(vm->vcpus->pdata[i]);
	if (vm->io_thread)
		g_thread_join(g_steal_pointer(&vm->io_thread));
}

/* Needs Linux 6.11. On an older host, each huge page costs one exit at its first use. */
static void map_in_advance(const struct vm *vm, uint64_t gpa, uint64_t size)
{
	struct pre_fault {
		uint64_t gpa, size, flags, padding[5];
	} range = { .gpa = gpa, .size = size };
	const struct vcpu *vcpu = vm->vcpus->pdata[0];

	while (range.size && (ioctl(vcpu->fd, _IOWR(KVMIO, 0xd5, struct pre_fault), &range) == 0 ||
			      errno == EINTR))
		;
}

void vm_finish_prefault(struct vm *vm)
{
	if (!ram_finish_populating(&vm->ram))
		return;
	vm_pause(vm);
	map_in_advance(vm, 0, ram_low_size(&vm->ram));
	map_in_advance(vm, RAM_HIGH_GPA, vm->ram.size - ram_low_size(&vm->ram));
	vm_resume(vm);
}

void vm_own_device(struct vm *vm, void *device, GDestroyNotify destroy)
{
	struct callback owned = { destroy, device };

	g_array_append_val(vm->devices, owned);
}

void vm_add_range(struct vm *vm, enum io_space space, uint64_t base, uint64_t size,
		  io_handler *handler, void *device)
{
	struct range range = { space, base, size, handler, device };

	g_array_append_val(vm->ranges, range);
}

void vm_dispatch(const struct vm *vm, enum io_space space, struct io io)
{
	/* An empty bus reads as all ones, and so does whatever a handler leaves alone. */
	io_return(&io, UINT64_MAX);
	for (guint i = 0; i < vm->ranges->len; i++) {
		const struct range *range = &g_array_index(vm->ranges, struct range, i);

		if (range->space == space && io.offset - range->base < range->size) {
			io.offset -= range->base;
			range->handler(range->device, &io);
			return;
		}
	}
}

void vm_set_irq(const struct vm *vm, unsigned irq, bool level)
{
	ioctl(vm->fd, KVM_IRQ_LINE, &(struct kvm_irq_level){ .irq = irq, .level = level });
}

void vm_watch(struct vm *vm, int fd, void (*ready)(void *device), void *device)
{
	struct callback *watch = g_memdup2(&(struct callback){ ready, device }, sizeof(*watch));
	struct epoll_event event = { .events = EPOLLIN | EPOLLET, .data.ptr = watch };

	vm_own_device(vm, watch, g_free);
	if (epoll_ctl(vm->epoll_fd, EPOLL_CTL_ADD, fd, &event) < 0)
		vm_fail(vm, "cannot watch a device: %s", g_strerror(errno));
}

void vm_send(const struct vm *vm, int fd, const uint8_t *data, size_t size)
{
	struct pollfd wait[] = { { fd, POLLOUT, 0 }, { vm->end_fd, POLLIN, 0 } };

	while (size && !wait[1].revents) {
		ssize_t sent = send(fd, data, size, MSG_NOSIGNAL | MSG_DONTWAIT);

		if (sent < 0 && errno != EAGAIN)
			return;
		if (sent < 0) {
			poll(wait, G_N_ELEMENTS(wait), -1);
			continue;
		}
		data += sent;
		size -= (size_t)sent;
	}
}
