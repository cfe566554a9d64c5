/* What the parts of the plugin share. */
#pragma once

#include "host/helpers/plugin/cpu.h"

/* How the plugin measures the guest: by a timer, or by the model. */
struct plugin_mode {
	void (*instrument)(struct qemu_plugin_tb *block);
	void (*forget_code)(void); /* QEMU has dropped every translated block */

	/* Before and after a stop at a probe's site, whose length is none of the guest's time. */
	void (*enter_site)(unsigned vcpu);
	void (*leave_site)(unsigned vcpu, uint64_t waited_ns);
};

extern const struct plugin_mode timer_mode, model_mode;
extern const struct plugin_mode *plugin_mode;

extern __attribute__((visibility("hidden"))) struct tcg_shared *shared;

/* The host's memory file with the guest's RAM. */
extern __attribute__((visibility("hidden"))) int plugin_ram_fd;

/* At the first block of each vCPU. A trial ends here. */
void plugin_adopt(unsigned vcpu, struct cpu *cpu);

/* Fills in the reason and the registers, with @gva as the IP. The caller may add more. */
struct tcg_stop *plugin_prepare_stop(unsigned vcpu, enum tcg_stop_reason reason, uint64_t gva);

/* Stops the vCPU until the host has served it. Returns false if the host has gone. */
bool plugin_stop(struct tcg_stop *stop);

/* At a HLT: keeps the registers, for a sample while the vCPU runs no callback. */
void plugin_note_halt(unsigned vcpu, uint64_t next_gva);

/* Has QEMU translate all code again if the host has asked for that. */
static inline void plugin_check_code(void)
{
	if (atomic_load_explicit(&shared->stale_code, memory_order_relaxed) &&
	    atomic_exchange(&shared->stale_code, false))
		qemu_forget_code();
}

/* One for each enum tcg_instrument: it adds its callbacks to a block that QEMU translates. */
void returns_instrument(struct qemu_plugin_tb *block);
void sites_instrument(struct qemu_plugin_tb *block);
void calls_instrument(struct qemu_plugin_tb *block);
