#include "symbols/linux/vitals.h"

#include "symbols/linux/guest_memory.h"
#include "x86/insn.h"

#define ACCESSOR_BYTES 64

/* From include/linux/panic.h. */
#define PANIC_CPU_INVALID UINT32_MAX
#define TAINT_DIE 7
#define TAINT_WARN 9
#define TAINT_LIMIT 24

/*
 * Without CONFIG_KALLSYMS_ALL only functions have symbols. The two variables that matter most are
 * then found as the operand of @opcode in a short function.
 */
static const struct {
	const char *name;
	const char *accessors[2];
	enum opcode opcode;
} variables[VITAL_COUNT] = {
	[VITAL_PANIC_CPU] = { "panic_cpu", { "panic_try_start", "nmi_panic" }, OPCODE_CMPXCHG },
	[VITAL_TAINTS] = { "tainted_mask", { "get_taint" }, OPCODE_LOAD },
	[VITAL_OOPSES] = { .name = "die_counter" },
	[VITAL_WARNINGS] = { .name = "warn_count" },
	[VITAL_SYSTEM_STATE] = { .name = "system_state" },
	[VITAL_KEXEC] = { .name = "kexec_in_progress" },
};

static uint64_t symbol_gpa(const struct kernel *kernel, uint64_t image_gpa, const char *name)
{
	uint64_t address = name ? symtab_address(kernel->symtab, name) : 0;

	return address >= kernel->start && address < kernel->end ?
		       image_gpa + (address - kernel->start) :
		       0;
}

static uint64_t operand_gpa(const struct guest_ram *ram, uint64_t code_gpa, enum opcode opcode)
{
	uint8_t code[ACCESSOR_BYTES];

	if (!guest_ram_read(ram, code_gpa, code, sizeof(code)))
		return 0;
	for (size_t at = 0; at < sizeof(code); at++) {
		struct insn insn = insn_decode(code + at, sizeof(code) - at);

		/* The mask is a long, and the CPU's number an int. */
		if (insn.size && insn.opcode == opcode && insn.operand == INSN_IP_RELATIVE &&
		    insn.is_wide == (opcode == OPCODE_LOAD))
			return code_gpa + at + insn.size + (uint64_t)insn.displacement;
	}
	return 0;
}

static uint64_t find_variable(const struct vitals *vitals, uint64_t image_gpa, enum vital which)
{
	uint64_t gpa = symbol_gpa(vitals->kernel, image_gpa, variables[which].name);

	for (size_t i = 0; !gpa && i < G_N_ELEMENTS(variables[which].accessors); i++) {
		uint64_t code_gpa =
			symbol_gpa(vitals->kernel, image_gpa, variables[which].accessors[i]);

		if (code_gpa)
			return operand_gpa(vitals->ram, code_gpa, variables[which].opcode);
	}
	return gpa;
}

static bool adopt_image(struct vitals *vitals, uint64_t gpa)
{
	if (!guest_has_image(vitals->ram, vitals->kernel, gpa))
		return false;
	vitals->image_gpa = gpa;
	for (enum vital which = 0; which < VITAL_COUNT; which++)
		vitals->gpas[which] = find_variable(vitals, gpa, which);
	return true;
}

void vitals_find_kernel(struct vitals *vitals)
{
	if (!vitals->kernel->banner || vitals->has_booted)
		return;
	/* The decompressor unpacks an ELF file, and then moves the image down over its header. */
	if (vitals->found && vitals->image_gpa)
		adopt_image(vitals, vitals->image_gpa - KERNEL_ALIGN);
	for (uint64_t gpa = 0; !vitals->found && gpa < vitals->end_gpa; gpa += KERNEL_ALIGN)
		vitals->found = adopt_image(vitals, gpa);
}

static bool read_vital(struct vitals *vitals, enum vital which, uint32_t *value)
{
	vitals_find_kernel(vitals);
	return vitals->gpas[which] && !vitals->is_replaced &&
	       guest_ram_read(vitals->ram, vitals->gpas[which], value, sizeof(*value));
}

/* The value of SYSTEM_RUNNING. Linux 5.16 put SYSTEM_FREEING_INITMEM before it. */
static uint32_t running_state(const struct kernel *kernel)
{
	return strverscmp(kernel->release, "5.16") >= 0 ? 3 : 2;
}

bool vitals_replaced(struct vitals *vitals, bool booted)
{
	uint32_t state, kexec;

	/* Until the kernel has booted, its image may move, and its variables may hold anything. */
	if (!vitals->has_booted && vitals->found)
		vitals->has_booted = (read_vital(vitals, VITAL_SYSTEM_STATE, &state) &&
				      state == running_state(vitals->kernel)) ||
				     booted;
	if (vitals->has_booted &&
	    (!guest_has_image(vitals->ram, vitals->kernel, vitals->image_gpa) ||
	     (read_vital(vitals, VITAL_KEXEC, &kexec) && (uint8_t)kexec)))
		vitals->is_replaced = true;
	return vitals->is_replaced;
}

enum vitals_answer vitals_panicked(struct vitals *vitals)
{
	uint32_t cpu;

	if (!read_vital(vitals, VITAL_PANIC_CPU, &cpu))
		return VITALS_UNKNOWN;
	return cpu == PANIC_CPU_INVALID ? VITALS_NO : VITALS_YES;
}

enum vitals_answer vitals_shut_down(struct vitals *vitals)
{
	uint32_t state;

	if (!read_vital(vitals, VITAL_SYSTEM_STATE, &state))
		return VITALS_UNKNOWN;
	return state > running_state(vitals->kernel) ? VITALS_YES : VITALS_NO;
}

uint64_t vitals_count(struct vitals *vitals, enum vital which, uint64_t logged)
{
	uint32_t taints, count;

	if (!read_vital(vitals, VITAL_TAINTS, &taints))
		return logged;
	/* Until the kernel has cleared its .bss, that holds what the decompressor left. */
	if (taints >> TAINT_LIMIT)
		return 0;
	if (read_vital(vitals, which, &count))
		return taints ? count : 0;
	return taints >> (which == VITAL_OOPSES ? TAINT_DIE : TAINT_WARN) & 1 ? MAX(logged, 1) : 0;
}
