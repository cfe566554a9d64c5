/* The arguments of kernel functions, by BTF, and their values as a vCPU enters one. */
#pragma once

#include "symbols/guest.h"
#include "symbols/value.h"

#define SIGNATURE_MAX_ARGUMENTS 12

struct signature {
	unsigned count;
	struct argument {
		char name[32];
		enum value_type type;
		unsigned size;
	} arguments[SIGNATURE_MAX_ARGUMENTS], result; /* of size 0 unless it is a number */
	bool returns_nothing;
};

struct signatures;

/* NULL without BTF. */
struct signatures *signatures_open(struct bytes btf);
void signatures_free(struct signatures *signatures);
DEFINE_OWNED(signatures);

/* NULL if it is not known. It ends before a struct that is passed by value. The caller frees it. */
struct signature *signatures_find(const struct signatures *signatures, const char *function);

uint64_t signature_argument(unsigned index, struct guest *guest, const struct regs *regs);

/* Adds each argument. */
void signature_read(const struct signature *signature, struct guest *guest, const struct regs *regs,
		    struct values *out);

#define SIGNATURE_RESULT "retval"

/* Adds that field, just after a return. @signature may be NULL. */
void signature_read_result(const struct signature *signature, struct guest *guest,
			   const struct regs *regs, struct values *out);

/* The same for the six registers that hold arguments. */
void signature_read_registers(const struct regs *regs, struct values *out);
