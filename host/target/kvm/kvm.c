/* The own VMM as a target: builds the machine, and hangs the triggers on its vCPU threads. */
#include "host/target/kvm/kvm.h"

#include "base/error.h"
#include "base/file.h"
#include "base/text.h"
#include "host/launch/unpacked.h"
#include "host/target/kvm/confine.h"
#include "host/target/kvm/exits.h"
#include "host/target/kvm/trigger.h"
#include "vmm/boot.h"
#include "vmm/pc.h"
#include "vmm/vcpu.h"
#include "vmm/virtio.h"

struct kvm_disk {
	const struct machine_disk *given;
	int overlay_fd; /* or -1 */
	struct virtio_blk_errors errors;
};

struct kvm_target {
	struct target target;
	struct vm *vm;
	struct kvm_triggers *triggers;
	GPtrArray *disks;
};

static struct kvm_target *self(struct target *target)
{
	return (struct kvm_target *)target;
}

static bool attach_disk(struct kvm_target *kvm, struct pci_bus *bus,
			const struct machine_disk *disk, GError **error)
{
	struct kvm_disk *own = g_new(struct kvm_disk, 1);
	struct storage *storage;

	*own = (struct kvm_disk){ disk, disk->keep_changes ? -1 : file_on_disk(error), { 0, 0 } };
	g_ptr_array_add(kvm->disks, own);
	if (!disk->keep_changes && own->overlay_fd < 0)
		return false;
	storage = *disk->export ? storage_of_nbd(disk->fd, disk->export, error) :
				  storage_of_file(disk->fd);
	return storage && virtio_blk_attach(bus, storage, own->overlay_fd, &own->errors, error);
}

static bool attach_devices(struct kvm_target *kvm, const struct machine *machine, GError **error)
{
	struct pci_bus *bus = pci_attach(kvm->vm);

	power_attach(kvm->vm);
	rtc_attach(kvm->vm);
	serial_attach(kvm->vm, 0, machine->lines[LINE_CONSOLE]);
	serial_attach(kvm->vm, 1, machine->lines[LINE_SERIAL]);
	if (machine->virtio && (!virtio_console_attach(bus, machine->lines[LINE_VIRTIO], error) ||
				!virtio_rng_attach(bus, error)))
		return false;
	for (guint i = 0; i < machine->disks->len; i++)
		if (!attach_disk(kvm, bus, &g_array_index(machine->disks, struct machine_disk, i),
				 error))
			return false;
	for (guint i = 0; i < machine->shares->len; i++) {
		const struct machine_share *share =
			&g_array_index(machine->shares, struct machine_share, i);

		if (!virtio_fs_attach(bus, share->tag, share->fd, error))
			return false;
	}
	return machine->network_fd < 0 || virtio_net_attach(bus, machine->network_fd, error);
}

static bool load_kernel(struct vm *vm, const struct machine *machine, GError **error)
{
	g_autoptr(GMappedFile) mapping = NULL;
	g_autoptr(GBytes) initrd = NULL;
	struct boot_placed placed;

	if (machine->initrd_fd >= 0) {
		mapping = g_mapped_file_new_from_fd(machine->initrd_fd, false, error);
		if (!mapping)
			return false;
		initrd = g_mapped_file_get_bytes(mapping);
	}
	return boot_linux(vm, machine->kernel->file,
			  unpacked_place(machine, &vm->ram, &placed) ? &placed : NULL,
			  bytes_of(initrd), machine->command_line, error);
}

/* KVM gives a vCPU's counters only while it is out of the guest. */
static json_object *read_exits(void *context)
{
	g_autoptr(json_object) all = json_object_new_array();
	struct vm *vm = context;
	bool read = true;

	vm_pause(vm);
	for (guint i = 0; read && i < vm->vcpus->len; i++)
		read = kvm_exits_add(vm->vcpus->pdata[i], json_append_object(all), 1);
	vm_resume(vm);
	return read ? g_steal_pointer(&all) : NULL;
}

static void free_disk(void *disk)
{
	fd_close(&((struct kvm_disk *)disk)->overlay_fd);
	g_free(disk);
}

static void destroy(struct target *target)
{
	vm_free(self(target)->vm);
	kvm_triggers_free(self(target)->triggers);
	g_ptr_array_unref(self(target)->disks);
	g_free(target);
}

static struct target *create(const struct target_config *config, GError **error)
{
	const struct machine *machine = config->machine;
	struct kvm_target *kvm = g_new0(struct kvm_target, 1);
	struct vcpu_hooks hooks = { 0 };

	kvm->disks = g_ptr_array_new_with_free_func(free_disk);
	kvm->vm = vm_new(&(struct vm_shape){ machine->cpus, machine->memory_size,
					     machine->shares->len, machine->counted,
					     !machine->takes_nopvspin && machine->cpus > 1 },
			 error);
	if (kvm->vm && config->sampler)
		kvm->triggers = kvm_triggers_new(config, kvm->vm, &hooks);
	if (!kvm->vm || !attach_devices(kvm, machine, error) ||
	    !load_kernel(kvm->vm, machine, error) || !vm_prepare(kvm->vm, &hooks, error)) {
		destroy(&kvm->target);
		return NULL;
	}
	*config->vcpus = (struct target_vcpus){ machine->cpus, g_new(pid_t, machine->cpus),
						read_exits, kvm->vm };
	for (unsigned i = 0; i < machine->cpus; i++)
		config->vcpus->tids[i] = ((const struct vcpu *)kvm->vm->vcpus->pdata[i])->tid;
	if (machine->prefault)
		ram_start_populating(&kvm->vm->ram);
	kvm->target = (struct target){ &target_kvm, ram_reader(&kvm->vm->ram), kvm->vm->end_fd,
				       .notes = config->notes };
	if (kvm->vm->pmu_was_busy)
		text_add(config->notes, "the guest has no virtual PMU: this host's is mediated, "
					"and another program counts guests\n"
					"For perf in the guest, end other runs by hardware events, "
					"and any 'perf kvm'.");
	return &kvm->target;
}

static void set_mode(struct target *target, enum target_mode mode)
{
	if (mode == TARGET_SAMPLE)
		vm_finish_prefault(self(target)->vm);
	if (self(target)->triggers)
		kvm_triggers_set_mode(self(target)->triggers, mode);
}

static void reset(struct target *target)
{
	if (self(target)->triggers)
		kvm_triggers_reset(self(target)->triggers);
}

static void start(struct target *target)
{
	vm_start(self(target)->vm);
}

static bool is_halted(struct target *target)
{
	struct vm *vm = self(target)->vm;
	bool halted = true;

	vm_pause(vm);
	for (guint i = 0; halted && i < vm->vcpus->len; i++) {
		enum vcpu_activity activity = vcpu_activity(vm->vcpus->pdata[i]);
		struct regs regs;

		vcpu_get_regs(vm->vcpus->pdata[i], &regs);
		halted = activity == VCPU_NOT_STARTED ||
			 (activity == VCPU_HALTED && !(regs.flags & X86_FLAGS_IF));
	}
	vm_resume(vm);
	return halted;
}

static bool check(struct target *target, GError **error)
{
	for (guint i = 0; i < self(target)->disks->len; i++) {
		const struct kvm_disk *disk = self(target)->disks->pdata[i];
		int write_errno = disk->errors.write, read_errno = disk->errors.read;

		if (write_errno || read_errno)
			return machine_disk_fail(disk->given, file_disk_folder(), write_errno,
						 g_strerror(write_errno ?: read_errno), error);
	}
	return true;
}

static enum target_end stop(struct target *target, GError **error)
{
	struct vm *vm = self(target)->vm;

	vm_stop(vm);
	if (self(target)->triggers)
		kvm_triggers_note_end(self(target)->triggers, target->notes);
	switch (atomic_load(&vm->end)) {
	case VM_POWER_OFF:
	case VM_RESET:
		return TARGET_OFF_OR_RESET;
	case VM_TRIPLE_FAULT:
		return TARGET_TRIPLE_FAULT;
	case VM_FAILED:
		(void)fail(error, "%s\nTry --accel tcg.", vm->failure);
		return TARGET_FAILED;
	default:
		return TARGET_STOPPED;
	}
}

const struct target_ops target_kvm = {
	.missing[NEED_MODEL] = "the model runs in QEMU's emulator, not on KVM\nLeave --accel out.",
	.create = create,
	.set_mode = set_mode,
	.start = start,
	.check = check,
	.stop = stop,
	.destroy = destroy,
	.reset = reset,
	.is_halted = is_halted,
	.confine = confine_process,
};
