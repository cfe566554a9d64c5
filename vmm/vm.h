/*
 * A small KVM machine that boots Linux. It knows nothing of profiles: it offers hooks that run on
 * a vCPU's thread whenever something sends that thread VCPU_KICK_SIGNAL.
 *
 * Build it with vm_new() and the *_attach() functions of its devices, then call vm_start().
 */
#pragma once

#include <signal.h>
#include <stdatomic.h>

#include "base/owned.h"
#include "vmm/ram.h"

#define VM_MAX_CPUS 254 /* the 8-bit APIC ids, less the I/O APIC's and the broadcast id */
#define VCPU_KICK_SIGNAL SIGUSR1

struct vcpu;

/* Each is optional. */
struct vcpu_hooks {
	/* Before any vCPU enters the guest. */
	bool (*start)(void *context, struct vcpu *vcpu, GError **error);
	/* @in_device: the signal came while the thread was serving a device, not in the guest. */
	void (*kicked)(void *context, struct vcpu *vcpu, bool in_device);
	/* Before an exit is served. Returns whether it has served it. */
	bool (*exited)(void *context, struct vcpu *vcpu);
	void (*finish)(void *context, struct vcpu *vcpu);
	void *context;
};

enum vm_end {
	VM_RUNNING,
	VM_POWER_OFF,
	VM_RESET,
	VM_TRIPLE_FAULT,
	VM_FAILED,
	VM_STOPPED,
};

/* One read or write of a device's registers. */
struct io {
	uint64_t offset;
	uint8_t *data;
	unsigned size;
	bool write;
};

typedef void io_handler(void *device, const struct io *io);

enum io_space {
	IO_PORTS,
	IO_MEMORY,
};

struct vm {
	int kvm_fd;
	int fd;
	struct ram ram;
	GPtrArray *vcpus;
	struct vcpu_hooks hooks;
	struct kvm_cpuid2 *cpuid; /* as KVM reports it */
	bool has_pmu;
	bool pmu_was_busy; /* KVM refused the guest a PMU, as the host was using it */
	bool hides_hypervisor;

	/* Fixed once the machine runs. */
	GArray *ranges;
	GArray *devices;

	GArray *routes;	    /* of interrupts; see irq.h. NULL until a device has one */
	GMutex routes_lock; /* guards their messages */

	int epoll_fd;
	GThread *io_thread;

	atomic_bool pausing;
	GMutex pause_lock; /* held from vm_pause() to vm_resume() */

	_Atomic enum vm_end end;
	int end_fd;    /* readable once @end is set */
	char *failure; /* for VM_FAILED; read it after vm_stop() */
	GMutex lock;   /* guards @failure and @released */
	GCond release;
	bool released;
};

struct vm_shape {
	unsigned cpus;
	uint64_t memory_size;
	bool shared_memory;
	bool counted; /* the host will count the guest's events, so a mediated PMU must be off */
	bool hides_hypervisor; /* so that Linux takes the machine for a real one */
};

struct vm *vm_new(const struct vm_shape *shape, GError **error);
void vm_free(struct vm *vm);
DEFINE_OWNED(vm);

/* Makes the vCPU threads and runs their start hooks. They then wait for vm_start(). */
bool vm_prepare(struct vm *vm, const struct vcpu_hooks *hooks, GError **error);
void vm_start(struct vm *vm);

/* Only the first call sets the reason. Any thread may call these. */
void vm_end(struct vm *vm, enum vm_end end);
G_GNUC_PRINTF(2, 3) void vm_fail(struct vm *vm, const char *format, ...);

/* Returns once no vCPU is in the guest; none enters until vm_resume(). A hook may call it. */
void vm_pause(struct vm *vm);
void vm_resume(struct vm *vm);

/* Ends the machine and waits for its threads. */
void vm_stop(struct vm *vm);

/*
 * Waits for ram_start_populating() and maps every page, so that the host's page faults do not count
 * as the guest's work.
 */
void vm_finish_prefault(struct vm *vm);

/* For devices. Handlers run on any vCPU thread, and watchers on the I/O thread. */
void vm_own_device(struct vm *vm, void *device, GDestroyNotify destroy);
void vm_add_range(struct vm *vm, enum io_space space, uint64_t base, uint64_t size,
		  io_handler *handler, void *device);
void vm_dispatch(const struct vm *vm, enum io_space space, struct io io);
void vm_set_irq(const struct vm *vm, unsigned irq, bool level);

/* Calls @ready each time that new input arrives on @fd. */
void vm_watch(struct vm *vm, int fd, void (*ready)(void *device), void *device);

/* Writes to a device's socket. It waits while the reader is behind, but not past the VM's end. */
void vm_send(const struct vm *vm, int fd, const uint8_t *data, size_t size);

static inline uint64_t io_value(const struct io *io)
{
	return bytes_uint((struct bytes){ io->data, io->size }, 0, MIN(io->size, 8));
}

static inline void io_return(const struct io *io, uint64_t value)
{
	if (!io->write)
		memcpy(io->data, &value, MIN(io->size, sizeof(value)));
}

/* Serves a read from a block of registers; what lies outside it reads as zero. */
static inline void io_return_from(const struct io *io, uint64_t offset, struct bytes registers)
{
	io_return(io, bytes_uint(registers, offset, MIN(io->size, 8)));
}
