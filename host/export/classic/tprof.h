/* NetBSD's tprof.out: records with no header. */
#pragma once

#include "host/export/export.h"

#define TPROF_KERNEL 1
#define TPROF_COUNTER_SHIFT 24

struct tprof_record {
	uint32_t pid;
	uint32_t lwp;
	uint32_t cpu;
	uint32_t flags;
	uint64_t pc;
};

/* @place is the sampled instruction's; without a symbol it has no function. */
typedef void tprof_visitor(void *context, const struct tprof_record *record,
			   const struct place *place, uint64_t weight);

/* The selected samples that are in code. The kernel's addresses are link-time ones. */
bool tprof_read_recordings(const struct export_job *job, tprof_visitor *visit, void *context,
			   GError **error);

/* @kernel, which may be NULL, names the addresses. Bytes left over at the end go to @notices. */
bool tprof_read_file(struct bytes file, const struct code *kernel, tprof_visitor *visit,
		     void *context, GPtrArray *notices, GError **error);
