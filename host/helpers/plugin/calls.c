/*
 * Hides the host's speed from a repeatable guest. Its vCPU, and so its clock, stands still while
 * the host answers a call of the agent, and while the console's socket is full.
 */
#include <poll.h>

#include "guest-agent/protocol.h"
#include "host/helpers/plugin/clock.h"

static void on_call(unsigned given, void *gva)
{
	clock_publish();
	plugin_stop(plugin_prepare_stop(qemu_running_vcpu(given), TCG_STOP_CALL, (uintptr_t)gva));
}

/* A full socket would make the UART busy, for as long as the host happens to take. */
static void on_port_write(unsigned vcpu, void *unused)
{
	while (poll(&(struct pollfd){ shared->console_fd, POLLOUT, 0 }, 1, TCG_PATIENCE_MS) <= 0 &&
	       shared->channels->turn != TCG_TURN_END)
		;
}

void calls_instrument(struct qemu_plugin_tb *block)
{
	static const uint8_t call[] = { LINK_CALL_INSTRUCTION };

	for (size_t i = 0; i < qemu_plugin_tb_n_insns(block); i++) {
		struct qemu_plugin_insn *insn = qemu_plugin_tb_get_insn(block, i);
		uint8_t code[INSN_ROOM];
		size_t size = qemu_insn_code(insn, code);

		if (size == 1 && *code == OPCODE_OUT_BYTE)
			qemu_before_insn(insn, on_port_write, NULL);
		if (size == sizeof(call) && memcmp(code, call, size) == 0)
			qemu_before_insn(insn, on_call,
					 (void *)(uintptr_t)qemu_plugin_insn_vaddr(insn));
	}
}
