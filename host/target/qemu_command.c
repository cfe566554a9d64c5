#include "host/target/qemu_command.h"

#include "vmm/ram.h"

#define option(qemu, name, ...) (child_add(qemu, name), child_add(qemu, __VA_ARGS__))

/* Returns its number in QEMU. */
static int add_socket(struct child *qemu, const char *id, int fd)
{
	int passed = child_pass(qemu, fd);

	option(qemu, "-chardev", "socket,id=%s,fd=%d", id, passed);
	return passed;
}

/*
 * A nanosecond for each instruction, and none for waiting: an idle guest skips to its next timer.
 */
static void add_repeatable_clock(struct child *qemu)
{
	option(qemu, "-accel", "tcg,thread=single");
	option(qemu, "-icount", "shift=0,sleep=off");
	option(qemu, "-rtc", "base=2020-01-01T00:00:00,clock=vm");
	option(qemu, "-seed", "1");
}

static void add_plugin(struct child *qemu, const struct machine *machine,
		       const struct qemu_fds *fds, int console)
{
	int plugin = child_pass(qemu, fds->plugin), shared = child_pass(qemu, fds->shared);

	if (machine->repeatable)
		option(qemu, "-plugin", "/proc/self/fd/%d,counts=%d,hold=%d,console=%d", plugin,
		       shared, child_pass(qemu, fds->hold), console);
	else
		option(qemu, "-plugin", "/proc/self/fd/%d,shared=%d%s", plugin, shared,
		       fds->probes ? ",probes=on" : "");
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

		option(qemu, "-drive",
		       "if=none,id=disk%u,format=raw,file=/proc/self/fd/%d,snapshot=%s", i,
		       child_pass(qemu, disk->fd), disk->keep_changes ? "off" : "on");
		option(qemu, "-device", "virtio-blk-pci,drive=disk%u", i);
	}
	for (guint i = 0; i < machine->shares->len; i++) {
		const struct machine_share *share =
			&g_array_index(machine->shares, struct machine_share, i);

		add_socket(qemu, share->tag, share->fd);
		option(qemu, "-device", "vhost-user-fs-pci,chardev=%s,tag=%s", share->tag,
		       share->tag);
	}
}

void qemu_command_build(struct child *qemu, const struct machine *machine,
			const struct qemu_fds *fds)
{
	size_t megabytes = machine->memory_size / MIB;
	int console;

	child_add(qemu, "-nodefaults");
	child_add(qemu, "-no-user-config");
	child_add(qemu, "-no-reboot");
	child_add(qemu, "-S");
	option(qemu, "-display", "none");
	if (machine->repeatable)
		add_repeatable_clock(qemu);
	else
		option(qemu, "-accel", "tcg,thread=multi");
	option(qemu, "-cpu", "max");
	option(qemu, "-smp", "%u", machine->cpus);
	option(qemu, "-m", "%zu", megabytes);
	option(qemu, "-object",
	       "memory-backend-file,id=ram,size=%zuM,share=on,prealloc=%s,mem-path=/proc/self/fd/"
	       "%d",
	       megabytes, machine->prefault ? "on" : "off", child_pass(qemu, fds->ram));
	option(qemu, "-machine",
	       "q35,memory-backend=ram,max-ram-below-4g=%zu,sata=off,smbus=off,smm=off",
	       (size_t)RAM_LOW_LIMIT);
	option(qemu, "-kernel", "%s", machine->kernel->path);
	option(qemu, "-append", "%s", machine->command_line);
	if (machine->initrd_fd >= 0)
		option(qemu, "-initrd", "/proc/self/fd/%d", child_pass(qemu, machine->initrd_fd));
	add_socket(qemu, "gdb", fds->gdb);
	option(qemu, "-gdb", "chardev:gdb");
	add_socket(qemu, "qmp", fds->qmp);
	option(qemu, "-mon", "chardev=qmp,mode=control");
	console = add_socket(qemu, "console", machine->lines[LINE_CONSOLE]);
	if (fds->plugin >= 0)
		add_plugin(qemu, machine, fds, console);
	add_devices(qemu, machine);
}
