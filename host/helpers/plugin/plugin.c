/* The library that QEMU loads for us; see shared.h. */
#include "host/helpers/plugin/plugin.h"

#include <sys/mman.h>

const struct plugin_mode *plugin_mode;
struct tcg_shared *shared;
int plugin_ram_fd;

static struct cpu *cpus[TCG_MAX_VCPUS];

static const struct plugin_mode *const modes[] = {
	[TCG_MODE_TIMER] = &timer_mode,
	[TCG_MODE_MODEL] = &model_mode,
};

static void (*const instruments[TCG_INSTRUMENT_COUNT])(struct qemu_plugin_tb *block) = {
	[TCG_RETURNS] = returns_instrument,
	[TCG_SITES] = sites_instrument,
	[TCG_CALLS] = calls_instrument,
};

/* The first vCPU runs before all others. */
void plugin_adopt(unsigned vcpu, struct cpu *cpu)
{
	cpus[vcpu] = cpu;
	shared->stops[vcpu].tid = gettid();
	if (vcpu)
		return;
	shared->found.registers = cpu_check(cpu);
	if (shared->is_trial)
		_exit(0);
}

struct tcg_stop *plugin_prepare_stop(unsigned vcpu, enum tcg_stop_reason reason, uint64_t gva)
{
	struct tcg_stop *stop = &shared->stops[vcpu % TCG_MAX_VCPUS];

	stop->reason = reason;
	stop->paged = cpu_read(cpus[vcpu % TCG_MAX_VCPUS], gva, &stop->regs);
	stop->regs.kernel_gs_base = stop->kernel_gs_base;
	return stop;
}

void plugin_note_halt(unsigned vcpu, uint64_t next_gva)
{
	struct tcg_stop *stop = &shared->stops[vcpu];

	stop->halt_paged = cpu_read(cpus[vcpu], next_gva, &stop->halt_regs);
}

bool plugin_stop(struct tcg_stop *stop)
{
	unsigned vcpu = (unsigned)(stop - shared->stops);
	struct tcg_channel *channel =
		&shared->channels[vcpu < tcg_channel_count(shared) ? vcpu : 0];

	channel->vcpu = vcpu;
	tcg_turn_pass(&channel->turn, TCG_TURN_HOST);
	while (tcg_turn_await(&channel->turn, TCG_TURN_HOST) == TCG_TURN_HOST)
		;
	return channel->turn != TCG_TURN_END;
}

static void on_translation(struct qemu_plugin_tb *block)
{
	plugin_mode->instrument(block);
	cpu_guard_flags(block);
	for (size_t i = 0; i < TCG_INSTRUMENT_COUNT; i++)
		if (shared->uses[i])
			instruments[i](block);
}

static int number_in(const char *argument)
{
	return (int)strtol(strchr(argument, '=') + 1, NULL, 10);
}

/* The arguments are "shared=FD", "ram=FD" and "version=N". */
__attribute__((visibility("default"))) int qemu_plugin_install(uint64_t id, const void *info,
							       int argc, char **argv);

int qemu_plugin_install(uint64_t id, const void *info, int argc, char **argv)
{
	shared = mmap(NULL, sizeof(*shared), PROT_READ | PROT_WRITE, MAP_SHARED, number_in(argv[0]),
		      0);
	if (shared == MAP_FAILED)
		return 1;
	plugin_ram_fd = number_in(argv[1]);
	shared->pid = getpid();
	plugin_mode = modes[shared->mode];
	qemu_subscribe(id, info, on_translation, plugin_mode->forget_code);
	return 0;
}
