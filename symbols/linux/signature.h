/* The arguments of kernel functions, by BTF or DWARF, and their values as a vCPU enters one. */
#pragma once

#include "symbols/debug/prototypes.h"
#include "symbols/linux/string_field.h"

struct argument {
	char name[32];
	enum value_type type;
	enum string_use string;
	unsigned size;
	unsigned slot; /* for signature_argument() */
};

struct signature {
	unsigned count;
	struct argument arguments[PROTOTYPE_MAX_PARAMETERS];
	struct argument result; /* of size 0 if there is none */
};

struct signatures;

/* Both must outlive the result. Nothing is read before it is needed. */
struct signatures *signatures_new(const struct kernel *kernel, const struct debug_search *search);
void signatures_free(struct signatures *signatures);

/*
 * What is known of the function @symbol, which may be nothing. An argument of more than eight bytes
 * is left out. @code must outlive @signatures. The caller frees the result.
 */
struct signature *signatures_find(struct signatures *signatures, const struct code *code,
				  const char *symbol, struct guest_memory *memory);

/* The same from a prototype, by the System V ABI. That may be NULL. */
struct signature *signature_new(const struct prototype *prototype);

/* The six registers, and then the words on the stack. */
uint64_t signature_argument(unsigned slot, struct guest_memory *memory, const struct regs *regs);

/* Adds each argument. */
void signature_read(const struct signature *signature, struct guest_memory *memory,
		    const struct regs *regs, struct values *out);

#define SIGNATURE_RESULT "retval"

/* Adds that field, just after a return. */
void signature_read_result(const struct signature *signature, struct guest_memory *memory,
			   const struct regs *regs, struct values *out);

/* The same for the six registers that hold arguments. */
void signature_read_registers(const struct regs *regs, struct values *out);
