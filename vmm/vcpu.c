#include "vmm/vcpu.h"

#include <sys/ioctl.h>
#include <sys/mman.h>

#include "base/error.h"
#include "vmm/cpuid.h"
#include "vmm/pmu.h"
#include "vmm/run_regs.h"

#define MSR_MISC_ENABLE 0x1a0
#define MISC_ENABLE_FAST_STRINGS 1
#define MSR_MTRR_DEFAULT_TYPE 0x2ff
#define MTRR_ENABLED_WRITE_BACK 0x806
#define MSR_MICROCODE_REVISION 0x8b
#define MSR_KERNEL_GS_BASE 0xc0000102

/* For the signal handler. */
static _Thread_local struct kvm_run *own_run;

static bool access_msr(int fd, unsigned long request, uint32_t index, uint64_t *value)
{
	union {
		struct kvm_msrs list;
		uint8_t room[sizeof(struct kvm_msrs) + sizeof(struct kvm_msr_entry)];
	} msrs = { .list.nmsrs = 1 };
	bool done;

	msrs.list.entries[0] = (struct kvm_msr_entry){ .index = index, .data = *value };
	done = ioctl(fd, request, &msrs) == 1;
	*value = msrs.list.entries[0].data;
	return done;
}

/*
 * Sets the MSRs that firmware would. Without fast strings, Linux on Intel avoids REP MOVSB. A
 * kernel that sees no hypervisor checks the microcode's revision, and drops some mitigations if
 * that is old.
 */
static void set_firmware_msrs(const struct vcpu *vcpu)
{
	uint64_t misc = 0, microcode = 0, mtrr = MTRR_ENABLED_WRITE_BACK;

	access_msr(vcpu->fd, KVM_GET_MSRS, MSR_MISC_ENABLE, &misc);
	misc |= MISC_ENABLE_FAST_STRINGS;
	access_msr(vcpu->fd, KVM_SET_MSRS, MSR_MISC_ENABLE, &misc);
	access_msr(vcpu->fd, KVM_SET_MSRS, MSR_MTRR_DEFAULT_TYPE, &mtrr);
	if (access_msr(vcpu->vm->kvm_fd, KVM_GET_MSRS, MSR_MICROCODE_REVISION, &microcode))
		access_msr(vcpu->fd, KVM_SET_MSRS, MSR_MICROCODE_REVISION, &microcode);
}

/* KVM refuses the first vCPU a mediated PMU while any perf event on the host counts guests. */
static int create(struct vm *vm, unsigned index)
{
	int fd = ioctl(vm->fd, KVM_CREATE_VCPU, index);

	if (fd >= 0 || errno != EBUSY || index || !pmu_take_away(vm->fd))
		return fd;
	vm->has_pmu = false;
	vm->pmu_was_busy = true;
	return ioctl(vm->fd, KVM_CREATE_VCPU, index);
}

struct vcpu *vcpu_new(struct vm *vm, unsigned index, unsigned count, GError **error)
{
	struct vcpu *vcpu = g_new0(struct vcpu, 1);

	vcpu->vm = vm;
	vcpu->index = index;
	vcpu->run_size = (size_t)ioctl(vm->kvm_fd, KVM_GET_VCPU_MMAP_SIZE, 0);
	vcpu->fd = create(vm, index);
	vcpu->run = vcpu->fd < 0 ? MAP_FAILED :
				   mmap(NULL, vcpu->run_size, PROT_READ | PROT_WRITE, MAP_SHARED,
					vcpu->fd, 0);
	if (vcpu->run == MAP_FAILED || !cpuid_set(vm, vcpu->fd, index, count)) {
		(void)fail(error, "KVM cannot create vCPU %u: %s\n%s --accel tcg.", index,
			   g_strerror(errno), index ? "Give fewer --cpus, or use" : "Use");
		vcpu_free(vcpu);
		return NULL;
	}
	vcpu->run->kvm_valid_regs = RUN_REGS_WANTED;
	set_firmware_msrs(vcpu);
	return vcpu;
}

void vcpu_free(struct vcpu *vcpu)
{
	if (vcpu->run != MAP_FAILED)
		munmap(vcpu->run, vcpu->run_size);
	fd_close(&vcpu->fd);
	g_free(vcpu);
}

static void serve_ports(const struct vm *vm, struct kvm_run *run)
{
	for (size_t i = 0; i < run->io.count; i++)
		vm_dispatch(vm, IO_PORTS,
			    (struct io){
				    .offset = run->io.port,
				    .data = (uint8_t *)run + run->io.data_offset + i * run->io.size,
				    .size = run->io.size,
				    .write = run->io.direction == KVM_EXIT_IO_OUT,
			    });
}

static void serve_exit(struct vcpu *vcpu)
{
	struct kvm_run *run = vcpu->run;

	switch (run->exit_reason) {
	case KVM_EXIT_IO:
		serve_ports(vcpu->vm, run);
		break;
	case KVM_EXIT_MMIO:
		vm_dispatch(vcpu->vm, IO_MEMORY,
			    (struct io){ run->mmio.phys_addr, run->mmio.data, run->mmio.len,
					 run->mmio.is_write });
		break;
	case KVM_EXIT_SHUTDOWN:
		vm_end(vcpu->vm, VM_TRIPLE_FAULT);
		break;
	default:
		vm_fail(vcpu->vm, "KVM gave up on vCPU %u at %llx (exit reason %u, code %u)",
			vcpu->index, run->s.regs.regs.rip, run->exit_reason,
			run->internal.suberror);
	}
}

/*
 * This sets @in_guest and then reads @pausing, and vm_pause() does the reverse. So at least one of
 * the two sees the other, and no vCPU enters a paused guest.
 */
static int enter_guest(struct vcpu *vcpu)
{
	int result;

	for (vcpu->in_guest = true; vcpu->vm->pausing; vcpu->in_guest = true) {
		vcpu->in_guest = false;
		g_mutex_lock(&vcpu->vm->pause_lock);
		g_mutex_unlock(&vcpu->vm->pause_lock);
	}
	result = ioctl(vcpu->fd, KVM_RUN, 0);
	atomic_store_explicit(&vcpu->in_guest, false, memory_order_release);
	return result;
}

static void run_guest(struct vcpu *vcpu)
{
	volatile uint8_t *kicked = &vcpu->run->immediate_exit;
	struct vm *vm = vcpu->vm;
	bool in_device = false;

	while (vm->end == VM_RUNNING) {
		if (enter_guest(vcpu) == 0) {
			if (!vm->hooks.exited || !vm->hooks.exited(vm->hooks.context, vcpu))
				serve_exit(vcpu);
			/* The next KVM_RUN only completes the access, and returns at once. */
			in_device = *kicked;
		} else if (errno == EINTR) {
			*kicked = 0;
			if (vm->hooks.kicked)
				vm->hooks.kicked(vm->hooks.context, vcpu, in_device);
			in_device = false;
		} else if (errno != EAGAIN) {
			vm_fail(vm, "KVM_RUN failed: %s", g_strerror(errno));
		}
	}
}

/* A signal between two calls of KVM_RUN would otherwise be lost. */
static void on_kick(int signal)
{
	if (own_run)
		own_run->immediate_exit = 1;
}

struct launch {
	struct vcpu *vcpu;
	GAsyncQueue *done;
	GError *error;
};

static void *vcpu_main(void *argument)
{
	struct launch *launch = argument;
	struct vcpu *vcpu = launch->vcpu;
	struct vm *vm = vcpu->vm;
	g_autoptr(GAsyncQueue) done = g_async_queue_ref(launch->done);
	char name[16];
	sigset_t kick;

	own_run = vcpu->run;
	vcpu->tid = gettid();
	g_snprintf(name, sizeof(name), "vcpu%u", vcpu->index);
	pthread_setname_np(pthread_self(), name);
	sigemptyset(&kick);
	sigaddset(&kick, VCPU_KICK_SIGNAL);
	pthread_sigmask(SIG_UNBLOCK, &kick, NULL);
	if (vm->hooks.start && !vm->hooks.start(vm->hooks.context, vcpu, &launch->error))
		vm_end(vm, VM_STOPPED);
	g_async_queue_push(done, vcpu);

	g_mutex_lock(&vm->lock);
	while (!vm->released)
		g_cond_wait(&vm->release, &vm->lock);
	g_mutex_unlock(&vm->lock);
	run_guest(vcpu);
	if (vm->hooks.finish)
		vm->hooks.finish(vm->hooks.context, vcpu);
	return NULL;
}

bool vcpu_spawn(struct vcpu *vcpu, GError **error)
{
	g_autoptr(GAsyncQueue) done = g_async_queue_new();
	struct sigaction action = { .sa_handler = on_kick, .sa_flags = SA_RESTART };
	struct launch launch = { .vcpu = vcpu, .done = done };
	int status;

	sigaction(VCPU_KICK_SIGNAL, &action, NULL);
	status = pthread_create(&vcpu->thread, NULL, vcpu_main, &launch);
	if (status)
		return fail(error, "cannot start a vCPU thread: %s", g_strerror(status));
	vcpu->has_thread = true;
	g_async_queue_pop(done);
	if (launch.error)
		g_propagate_error(error, launch.error);
	return !launch.error;
}

void vcpu_kick(const struct vcpu *vcpu)
{
	if (vcpu->has_thread)
		pthread_kill(vcpu->thread, VCPU_KICK_SIGNAL);
}

void vcpu_join(struct vcpu *vcpu)
{
	if (!vcpu->has_thread)
		return;
	vcpu_kick(vcpu);
	pthread_join(vcpu->thread, NULL);
	vcpu->has_thread = false;
}

void vcpu_get_regs(const struct vcpu *vcpu, struct regs *regs)
{
	*regs = run_regs_read(vcpu->run);
}

/* After a port's exit, KVM skips the instruction only if the IP is unchanged, so a jump holds. */
void vcpu_jump(struct vcpu *vcpu, uint64_t ip, uint64_t sp)
{
	vcpu->run->s.regs.regs.rip = ip;
	vcpu->run->s.regs.regs.rsp = sp;
	vcpu->run->kvm_dirty_regs |= KVM_SYNC_X86_REGS;
}

void vcpu_resume_past_breakpoint(struct vcpu *vcpu)
{
	vcpu->run->s.regs.regs.rflags |= X86_FLAGS_RF;
	vcpu->run->kvm_dirty_regs |= KVM_SYNC_X86_REGS;
}

enum vcpu_activity vcpu_activity(const struct vcpu *vcpu)
{
	struct kvm_mp_state state = { KVM_MP_STATE_RUNNABLE };

	ioctl(vcpu->fd, KVM_GET_MP_STATE, &state);
	if (state.mp_state == KVM_MP_STATE_RUNNABLE)
		return VCPU_RUNNING;
	return state.mp_state == KVM_MP_STATE_HALTED ? VCPU_HALTED : VCPU_NOT_STARTED;
}

uint64_t vcpu_kernel_gs_base(const struct vcpu *vcpu)
{
	uint64_t base = 0;

	access_msr(vcpu->fd, KVM_GET_MSRS, MSR_KERNEL_GS_BASE, &base);
	return base;
}
