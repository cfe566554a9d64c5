/*
 * QEMU's interface for plugins, made the same for its versions 1 to 7. We declare it ourselves,
 * since not all distributions ship the header.
 */
#pragma once

#include "host/helpers/plugin/shared.h"
#include "x86/insn.h"

#define TCG_PAGE_SIZE 4096
#define INSN_ROOM 16

/* These have been the same in every version. */
struct qemu_plugin_tb;
struct qemu_plugin_insn;
size_t qemu_plugin_tb_n_insns(const struct qemu_plugin_tb *block);
struct qemu_plugin_insn *qemu_plugin_tb_get_insn(const struct qemu_plugin_tb *block, size_t index);
uint64_t qemu_plugin_insn_vaddr(const struct qemu_plugin_insn *insn);
size_t qemu_plugin_insn_size(const struct qemu_plugin_insn *insn);
bool qemu_plugin_mem_is_store(uint32_t access);
unsigned qemu_plugin_mem_size_shift(uint32_t access);

typedef void qemu_callback(unsigned vcpu, void *data);
typedef void qemu_access_callback(unsigned vcpu, uint32_t access, uint64_t gva, void *data);

/* @translated gets each block that QEMU translates, and @forgotten says when all are gone. */
void qemu_subscribe(uint64_t id, const void *info, void (*translated)(struct qemu_plugin_tb *),
		    void (*forgotten)(void));

/*
 * Where one thread runs all vCPUs in turns, QEMU 10 and later give a callback the vCPU that
 * translated its block, which may not be the running one. So we read QEMU's own current_cpu.
 */
struct qemu_running {
	void **current; /* QEMU's current_cpu; NULL if callbacks are given the right vCPU */
	void *states[TCG_MAX_VCPUS]; /* its value for each vCPU */
	unsigned last;
};

extern __attribute__((visibility("hidden"))) struct qemu_running qemu_running;

/* Once @states is filled in. */
void qemu_follow_vcpus(void **current_cpu);
unsigned qemu_search_vcpu(void);

static inline unsigned qemu_running_vcpu(unsigned given)
{
	const struct qemu_running *running = &qemu_running;

	if (!running->current)
		return given;
	return *running->current == running->states[running->last] ? running->last :
								     qemu_search_vcpu();
}

/* Has QEMU translate all code anew. Only a vCPU's thread can. */
void qemu_forget_code(void);

void qemu_before_block(struct qemu_plugin_tb *block, qemu_callback *callback, void *data);
void qemu_before_insn(struct qemu_plugin_insn *insn, qemu_callback *callback, void *data);
void qemu_after_access(struct qemu_plugin_insn *insn, qemu_access_callback *callback, void *data);

/*
 * Adds @amount to qemu_tally whenever @insn begins, which an older QEMU does without a call. All
 * vCPUs must run on one thread.
 */
extern __attribute__((visibility("hidden"))) uint64_t qemu_tally;
void qemu_tally_before_insn(struct qemu_plugin_insn *insn, uint64_t amount);

/* Copies the bytes of @insn, and returns how many there are. */
size_t qemu_insn_code(const struct qemu_plugin_insn *insn, uint8_t code[INSN_ROOM]);
struct insn qemu_decode(const struct qemu_plugin_insn *insn);

static inline struct qemu_plugin_insn *qemu_last_insn(const struct qemu_plugin_tb *block)
{
	return qemu_plugin_tb_get_insn(block, qemu_plugin_tb_n_insns(block) - 1);
}

static inline uint64_t qemu_block_gva(const struct qemu_plugin_tb *block)
{
	return qemu_plugin_insn_vaddr(qemu_plugin_tb_get_insn(block, 0));
}

/* From QEMU 9.0. Reads the registers that gdb calls @names, on a vCPU's thread. */
bool qemu_has_registers(void);
bool qemu_read_registers(const char *const *names, size_t count, uint64_t *values);
