/* What the parts of the plugin share. */
#pragma once

#include "host/helpers/plugin/cpu.h"
#include "host/helpers/plugin/shared.h"

extern __attribute__((visibility("hidden"))) struct tcg_shared *shared;

/* The host's memory file with the guest's RAM. */
extern __attribute__((visibility("hidden"))) int plugin_ram_fd;

/* At the first block of each vCPU, which has @instructions. */
void plugin_adopt(unsigned vcpu, struct cpu *cpu, size_t instructions);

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
void timer_instrument(struct qemu_plugin_tb *block);
void model_instrument(struct qemu_plugin_tb *block);
void returns_instrument(struct qemu_plugin_tb *block);
void sites_instrument(struct qemu_plugin_tb *block);
void calls_instrument(struct qemu_plugin_tb *block);

void model_forget_code(void);

/* A wait at a site is none of the guest's time. */
void timer_enter_site(unsigned vcpu);
void timer_leave_site(unsigned vcpu, uint64_t waited_ns);
