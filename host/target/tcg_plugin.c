/* The plugin that QEMU loads to keep the notes of tcg_notes.h. It is a library of its own. */
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>

#include "host/profile/clock.h"
#include "host/target/tcg_api.h"
#include "host/target/tcg_notes.h"

#define OP_HLT 0xf4
#define OP_CALL 0xe8

static struct tcg_shared *shared;
static uint64_t own_id;
static bool has_probes;

static void note_block(unsigned vcpu, void *packed)
{
	shared->notes[vcpu % TCG_NOTES_MAX_VCPUS].last_insn = (uintptr_t)packed;
}

static void note_halt(unsigned vcpu, void *packed)
{
	note_block(vcpu, packed);
	shared->notes[vcpu % TCG_NOTES_MAX_VCPUS].halts++;
}

static void install(uint64_t id);

/* Only a vCPU's own thread can have QEMU forget its translations, and only by a reset. */
static void check_code(unsigned vcpu, void *unused)
{
	if (atomic_load_explicit(&shared->stale_code, memory_order_relaxed) &&
	    atomic_exchange(&shared->stale_code, false))
		qemu_plugin_reset(own_id, install);
}

static void on_site(unsigned vcpu, void *gva)
{
	struct tcg_hit *hit = &shared->hits[vcpu % TCG_NOTES_MAX_VCPUS];
	uint64_t start_ns;

	if (!shared->probing)
		return;
	start_ns = clock_now_ns();
	hit->gva = (uintptr_t)gva;
	memcpy(hit->state, TCG_STATE_OF_CALLER(), sizeof(hit->state));
	tcg_turn_pass(&hit->turn, TCG_TURN_HOST);
	tcg_turn_await(&hit->turn, TCG_TURN_HOST);
	hit->waited_ns += clock_now_ns() - start_ns;
	shared->notes[vcpu % TCG_NOTES_MAX_VCPUS].last_insn = TCG_NOTE_PROBE;
}

/* Every way into the kernel leads through a call, so only blocks that end in one need to check. */
static void add_probes(struct qemu_plugin_tb *block, bool ends_in_call)
{
	if (ends_in_call)
		qemu_plugin_register_vcpu_tb_exec_cb(block, check_code, NO_REGISTERS, NULL);
	for (size_t i = 0; i < qemu_plugin_tb_n_insns(block); i++) {
		struct qemu_plugin_insn *insn = qemu_plugin_tb_get_insn(block, i);
		uint64_t gva = qemu_plugin_insn_vaddr(insn);

		if (gva >> 63 && *tcg_site_find(shared, gva))
			qemu_plugin_register_vcpu_insn_exec_cb(insn, on_site, NO_REGISTERS,
							       (void *)(uintptr_t)gva);
	}
}

static void on_translation(uint64_t id, struct qemu_plugin_tb *block)
{
	const struct qemu_plugin_insn *last =
		qemu_plugin_tb_get_insn(block, qemu_plugin_tb_n_insns(block) - 1);
	const uint8_t *code;
	size_t size;

	if (!last)
		return;
	code = qemu_plugin_insn_haddr(last);
	size = qemu_plugin_insn_size(last);
	qemu_plugin_register_vcpu_tb_exec_cb(
		block, size == 1 && code && *code == OP_HLT ? note_halt : note_block, NO_REGISTERS,
		(void *)(uintptr_t)tcg_note_pack(qemu_plugin_insn_vaddr(last), size));
	if (has_probes)
		add_probes(block, code && *code == OP_CALL);
}

static void install(uint64_t id)
{
	qemu_plugin_register_vcpu_tb_trans_cb(id, on_translation);
}

/* The arguments are "notes=FD", and for probes a second. */
int qemu_plugin_install(uint64_t id, const void *info, int argc, char **argv)
{
	const char *fd = argc >= 1 ? strchr(argv[0], '=') : NULL;

	if (!fd)
		return 1;
	shared = mmap(NULL, sizeof(*shared), PROT_READ | PROT_WRITE, MAP_SHARED,
		      (int)strtol(fd + 1, NULL, 10), 0);
	if (shared == MAP_FAILED)
		return 1;
	own_id = id;
	has_probes = argc > 1;
	install(id);
	return 0;
}
