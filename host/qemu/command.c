#include "host/qemu/command.h"

#include <sys/socket.h>

#include "host/embedded.h"
#include "host/helpers/plugin/shared.h"
#include "vmm/vm.h"

#define option(qemu, name, ...) (child_add(qemu, name), child_add(qemu, __VA_ARGS__))

/* Returns its number in QEMU. */
static int add_socket(struct child *qemu, const char *id, int fd)
{
	int passed = child_pass(qemu, fd);

	option(qemu, "-chardev", "socket,id=%s,fd=%d", id, passed);
	return passed;
}

/* Returns our end of it. */
static int add_new_socket(struct child *qemu, const char *id)
{
	int ours = child_pass_socket(qemu, SOCK_STREAM);

	option(qemu, "-chardev", "socket,id=%s,fd=%u", id, STDERR_FILENO + qemu->passed_fds->len);
	return ours;
}

unsigned qemu_clock_shift(const struct machine *machine)
{
	return machine->clock == CLOCK_OF_MODEL ? TCG_MODEL_SHIFT : 0;
}

static void add_basics(struct child *qemu, const struct machine *machine)
{
	child_add(qemu, "-nodefaults");
	child_add(qemu, "-no-user-config");
	child_add(qemu, "-no-reboot");
	option(qemu, "-display", "none");
	option(qemu, "-accel", "tcg,thread=%s",
	       machine->clock == CLOCK_OF_HOST ? "multi" : "single");
	/* A repeatable guest skips to its next timer when it is idle. Another waits for it. */
	if (machine->clock != CLOCK_OF_HOST)
		option(qemu, "-icount", "shift=%u,sleep=%s", qemu_clock_shift(machine),
		       machine->repeatable ? "off" : "on");
	if (machine->repeatable) {
		option(qemu, "-rtc", "base=2020-01-01T00:00:00,clock=vm");
		option(qemu, "-seed", "%u", machine->layout + 1);
	}
}

void qemu_command_add_plugin(struct child *qemu, int shared_fd, int ram_fd, int version)
{
	int shared = child_pass(qemu, shared_fd), ram = child_pass(qemu, ram_fd);

	option(qemu, "-plugin", "/proc/self/fd/%d,shared=%d,ram=%d,version=%d",
	       child_pass_file(qemu, "tcg-plugin", embedded_tcg_plugin()), shared, ram, version);
}

void qemu_command_build_trial(struct child *qemu)
{
	add_basics(qemu, &(struct machine){ .clock = CLOCK_OF_MODEL, .repeatable = true });
	option(qemu, "-machine", "q35,sata=off,smbus=off,smm=off");
	option(qemu, "-m", "16");
}

static char *describe_source(const struct machine_disk *disk, int fd)
{
	if (!*disk->export)
		return g_strdup_printf("file=/proc/self/fd/%d", fd);
	return g_strdup_printf(
		"file.driver=nbd,file.server.type=fd,file.server.str=%d,file.export=%s", fd,
		disk->export);
}

static void add_devices(struct child *qemu, const struct machine *machine)
{
	option(qemu, "-serial", "chardev:console");
	add_socket(qemu, "serial", machine->lines[LINE_SERIAL]);
	option(qemu, "-serial", "chardev:serial");
	if (machine->virtio) {
		add_socket(qemu, "virtio", machine->lines[LINE_VIRTIO]);
		option(qemu, "-device", "virtio-serial-pci,max_ports=2");
		option(qemu, "-device", "virtconsole,chardev=virtio");
		option(qemu, "-device", "virtio-rng-pci");
	}
	for (guint i = 0; i < machine->disks->len; i++) {
		const struct machine_disk *disk =
			&g_array_index(machine->disks, struct machine_disk, i);
		g_autofree char *source = describe_source(disk, child_pass(qemu, disk->fd));

		/* By default, QEMU meets a full disk by pausing the guest. */
		option(qemu, "-drive",
		       "if=none,id=" QEMU_DISK_ID ",format=raw,%s,snapshot=%s,werror=report", i,
		       source, disk->keep_changes ? "off" : "on");
		option(qemu, "-device", "virtio-blk-pci,drive=" QEMU_DISK_ID, i);
	}
	for (guint i = 0; i < machine->shares->len; i++) {
		const struct machine_share *share =
			&g_array_index(machine->shares, struct machine_share, i);

		add_socket(qemu, share->tag, share->fd);
		option(qemu, "-device", "vhost-user-fs-pci,chardev=%s,tag=%s", share->tag,
		       share->tag);
	}
	if (machine->network_fd >= 0) {
		option(qemu, "-netdev", "socket,id=net,fd=%d",
		       child_pass(qemu, machine->network_fd));
		option(qemu, "-device", "virtio-net-pci,netdev=net,romfile=");
	}
}

/*
 * The emulator is no KVM, so the guest keeps its queued spinlock only if it sees no hypervisor. It
 * then picks its mitigations by the microcode, whose revision is in one half of a word for AMD
 * and in the other for Intel. What --cpu says overrides both.
 */
static void add_cpu(struct child *qemu, const struct machine *machine)
{
	option(qemu, "-global", "x86_64-cpu.hypervisor=off");
	option(qemu, "-global", "x86_64-cpu.ucode-rev=0x7fffffff7fffffff");
	option(qemu, "-cpu", "%s", machine->cpu_model);
}

/*
 * The emulator shows no last-level cache smaller than a socket, so each of the model's groups of
 * cores is one. The last is filled up with absent CPUs, if there are APIC ids for them.
 */
static void add_topology(struct child *qemu, const struct machine *machine)
{
	unsigned room = (unsigned)align_up(machine->cpus, GROUP_CORES);

	if (machine->clock == CLOCK_OF_MODEL && room > GROUP_CORES && room <= VM_MAX_CPUS)
		option(qemu, "-smp", "%u,sockets=%u,cores=%u,maxcpus=%u", machine->cpus,
		       room / GROUP_CORES, GROUP_CORES, room);
	else
		option(qemu, "-smp", "%u", machine->cpus);
}

void qemu_command_build(struct emulator *emulator, int kernel_fd)
{
	const struct machine *machine = emulator->machine;
	struct child *qemu = &emulator->child;
	size_t megabytes = machine->memory_size / MIB;

	add_basics(qemu, machine);
	child_add(qemu, "-S");
	add_cpu(qemu, machine);
	add_topology(qemu, machine);
	option(qemu, "-m", "%zu", megabytes);
	option(qemu, "-object",
	       "memory-backend-file,id=ram,size=%zuM,share=on,align=2M,mem-path=/proc/self/fd/%d",
	       megabytes, child_pass(qemu, emulator->ram.fd));
	option(qemu, "-machine",
	       "q35,memory-backend=ram,max-ram-below-4g=%zu,sata=off,smbus=off,smm=off",
	       (size_t)RAM_LOW_LIMIT);
	if (kernel_fd >= 0)
		option(qemu, "-kernel", "/proc/self/fd/%d", child_pass(qemu, kernel_fd));
	else
		option(qemu, "-kernel", "%s", machine->kernel->path);
	option(qemu, "-append", "%s", machine->command_line);
	if (machine->initrd_fd >= 0)
		option(qemu, "-initrd", "/proc/self/fd/%d", child_pass(qemu, machine->initrd_fd));
	emulator->gdb_fd = add_new_socket(qemu, "gdb");
	option(qemu, "-gdb", "chardev:gdb");
	qmp_init(&emulator->qmp, add_new_socket(qemu, "qmp"));
	option(qemu, "-mon", "chardev=qmp,mode=control");
	emulator->spare.fd = add_new_socket(qemu, "spare");
	option(qemu, "-mon", "chardev=spare,mode=control");
	add_devices(qemu, machine);
	emulator->console_fd = add_socket(qemu, "console", machine->lines[LINE_CONSOLE]);
}
