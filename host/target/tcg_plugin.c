/* The plugin that QEMU loads to keep the notes of tcg_notes.h. It is a library of its own. */
#include <dlfcn.h>
#include <stddef.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>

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
size_t qemu_plugin_tb_n_insns(const struct qemu_plugin_tb *block);
struct qemu_plugin_insn *qemu_plugin_tb_get_insn(const struct qemu_plugin_tb *block, size_t index);
uint64_t qemu_plugin_insn_vaddr(const struct qemu_plugin_insn *insn);
size_t qemu_plugin_insn_size(const struct qemu_plugin_insn *insn);
void *qemu_plugin_insn_haddr(const struct qemu_plugin_insn *insn);

#define NO_REGISTERS 0
#define OP_HLT 0xf4

EXPORT int qemu_plugin_version = 1;
EXPORT int qemu_plugin_install(uint64_t id, const void *info, int argc, char **argv);

static struct tcg_note *notes;

/* QEMU 9.0, which added this call, no longer loads plugins of version 1. */
__attribute__((constructor)) static void choose_version(void)
{
	if (dlsym(RTLD_DEFAULT, "qemu_plugin_scoreboard_new"))
		qemu_plugin_version = 2;
}

static void note_block(unsigned vcpu, void *packed)
{
	notes[vcpu % TCG_NOTES_MAX_VCPUS].last_insn = (uintptr_t)packed;
}

static void note_halt(unsigned vcpu, void *packed)
{
	note_block(vcpu, packed);
	notes[vcpu % TCG_NOTES_MAX_VCPUS].halts++;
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
}

/* The one argument is "notes=FD". */
int qemu_plugin_install(uint64_t id, const void *info, int argc, char **argv)
{
	const char *fd = argc == 1 ? strchr(argv[0], '=') : NULL;

	if (!fd)
		return 1;
	notes = mmap(NULL, TCG_NOTES_MAX_VCPUS * sizeof(*notes), PROT_READ | PROT_WRITE, MAP_SHARED,
		     (int)strtol(fd + 1, NULL, 10), 0);
	if (notes == MAP_FAILED)
		return 1;
	qemu_plugin_register_vcpu_tb_trans_cb(id, on_translation);
	return 0;
}
