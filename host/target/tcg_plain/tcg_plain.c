#include "host/target/tcg_plain/tcg_plain.h"

#include "host/qemu/monitor.h"

static struct target *create(const struct target_config *config, GError **error)
{
	struct emulator *qemu = g_new0(struct emulator, 1);

	if (emulator_init(qemu, &target_tcg_plain, config, error) &&
	    emulator_launch(qemu, config, error))
		return &qemu->target;
	return emulator_abandon(qemu);
}

static void start(struct target *target)
{
	gdb_continue(((struct emulator *)target)->gdb);
}

const struct target_ops target_tcg_plain = {
	.create = create,
	.set_mode = emulator_set_mode,
	.start = start,
	.check = monitor_check,
	.stop = emulator_stop,
	.destroy = emulator_destroy,
	.is_halted = monitor_finds_halted,
};
