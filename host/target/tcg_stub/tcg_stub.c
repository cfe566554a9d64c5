#include "host/target/tcg_stub/tcg_stub.h"

#include "base/text.h"
#include "host/qemu/monitor.h"
#include "host/qemu/stub_trigger.h"
#include "host/qemu/trial.h"

struct tcg_stub {
	struct emulator emulator;
	struct stub_trigger *trigger;
};

static struct target *create(const struct target_config *config, GError **error)
{
	struct tcg_stub *stub = g_new0(struct tcg_stub, 1);
	struct emulator *qemu = &stub->emulator;

	if (!emulator_init(qemu, &target_tcg_stub, config, error) ||
	    !emulator_launch(qemu, config, error))
		return emulator_abandon(qemu);
	qemu->expects_stops = true;
	text_add(config->notes,
		 "the self time of short functions is charged to their callers, since %s",
		 qemu_trial(NULL)->unsupported);
	stub->trigger = stub_trigger_new(
		config, &(struct stub_guest){ qemu->gdb, config->vcpus->count, config->vcpus->tids,
					      .starts_stopped = true });
	return &qemu->target;
}

static void set_mode(struct target *target, enum target_mode mode)
{
	emulator_set_mode(target, mode);
	stub_trigger_set_mode(((struct tcg_stub *)target)->trigger, mode);
}

static void start(struct target *target)
{
	struct tcg_stub *stub = (struct tcg_stub *)target;

	stub_trigger_start(stub->trigger, stub->emulator.lost_fd);
}

static enum target_end stop(struct target *target, GError **error)
{
	enum target_end end = emulator_stop(target, error);

	stub_trigger_join(((struct tcg_stub *)target)->trigger);
	return end;
}

static void destroy(struct target *target)
{
	emulator_stop(target, NULL);
	stub_trigger_free(((struct tcg_stub *)target)->trigger);
	emulator_destroy(target);
}

const struct target_ops target_tcg_stub = {
	.create = create,
	.set_mode = set_mode,
	.start = start,
	.check = monitor_check,
	.stop = stop,
	.destroy = destroy,
	.is_halted = monitor_finds_halted,
};
