/* Probes on QEMU. The plugin holds a vCPU at a site while a thread of ours takes the hit. */
#pragma once

#include "host/probe/probes.h"
#include "host/target/tcg_notes.h"

struct qemu_probes;

struct qemu_probes *qemu_probes_start(struct probes *probes, struct sampler *sampler,
				      struct tcg_shared *shared);

/* QEMU must have gone. */
void qemu_probes_stop(struct qemu_probes *qemu);
