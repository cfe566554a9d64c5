/* The plugin that QEMU loads to keep the notes of tcg_notes.h. It is a library of its own. */
#include <dlfcn.h>
#include <stddef.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>

#include "host/profile/clock.h"
#include "host/target/tcg_notes.h"

#define EXPORT __attribute__((visibility("default")))

/* Distributions do not all ship qemu-plugin.h. These have been the same in every version of it. */
struct qemu_plugin_tb;
struct qemu_plugin_insn;
void qemu_plugin_register_vcpu_tb_trans_cb(uint64_t id,
					   void (*callback)(uint64_t, struct qemu_plugin_tb *));
void qemu_plugin_register_vcpu_tb_exec_cb(struct qemu_plugin_tb *block,
					  void (*callback)(unsigned, void *), int flags,
					  void *data);
void qemu_plugin_register_vcpu_insn_exec_cb(struct qemu_plugin_insn *insn,
					    void (*callback)(unsigned, void *), int flags,
					    void *data);
void qemu_plugin_reset(uint64_t id, void (*done)(uint64_t));
size_t qemu_plugin_tb_n_insns(const struct qemu_plugin_tb *block);
struct qemu_plugin_insn *qemu_plugin_tb_get_insn(const struct qemu_plugin_tb *block, size_t index);
uint64_t qemu_plugin_insn_vaddr(const struct qemu_plugin_insn *insn);
size_t qemu_plugin_insn_size(const struct qemu_plugin_insn *insn);
void *qemu_plugin_insn_haddr(const struct qemu_plugin_insn *insn);

#define NO_REGISTERS 0
#define OP_HLT 0xf4
#define OP_CALL 0xe8

EXPORT int qemu_plugin_version = 1;
EXPORT int qemu_plugin_install(uint64_t id, const void *info, int argc, char **argv);

static struct tcg_shared *shared;
static uint64_t own_id;
static bool has_probes;

/* QEMU 9.0, which added this call, no longer loads plugins of version 1. */
__attribute__((constructor)) static void choose_version(void)
{
	if (dlsym(RTLD_DEFAULT, "qemu_plugin_scoreboard_new"))
		qemu_plugin_version = 2;
}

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

/*
 * QEMU before 9.0 gives a plugin no registers. But its translated code, which calls this directly,
 * keeps the address of the CPU's state in RBP, and at a function's entry that state is up to date.
 */
static void on_site(unsigned vcpu, void *gva)
{
	struct tcg_hit *hit = &shared->hits[vcpu % TCG_NOTES_MAX_VCPUS];
	uint64_t start_ns;

	if (!shared->probing)
		return;
	start_ns = clock_now_ns();
	hit->gva = (uintptr_t)gva;
	memcpy(hit->state, *(void **)__builtin_frame_address(0), sizeof(hit->state));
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
