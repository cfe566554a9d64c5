/* The arguments of kernel functions, by BTF, and their values as a vCPU enters one. */
#pragma once

#include "symbols/guest.h"

#define SIGNATURE_MAX_ARGUMENTS 12

enum argument_kind {
	ARGUMENT_SIGNED,
	ARGUMENT_UNSIGNED,
	ARGUMENT_POINTER,
	ARGUMENT_STRING,
	ARGUMENT_TASK,
};

struct signature {
	unsigned count;
	struct argument {
		char name[32];
		enum argument_kind kind;
		unsigned size;
	} arguments[SIGNATURE_MAX_ARGUMENTS];
};

struct signatures;

/* NULL without BTF. */
struct signatures *signatures_open(struct bytes btf);
void signatures_free(struct signatures *signatures);
DEFINE_OWNED(signatures);

/* NULL if it is not known. It ends before a struct that is passed by value. The caller frees it. */
struct signature *signatures_find(const struct signatures *signatures, const char *function);

/* Appends "NAME=VALUE\t" for each argument from @first on. A value has no control characters. */
void signature_describe(const struct signature *signature, unsigned first, struct guest *guest,
			const struct regs *regs, GString *out);

/* The same for the six registers that hold arguments. */
void signature_describe_registers(const struct regs *regs, GString *out);
