/*
 * The CPU that is modelled: AMD's EPYC 7003 (Zen 3), with as many cores as there are vCPUs.
 * Sizes and latencies are from AMD's Software Optimization Guide for that family, and the costs of
 * instructions in decode.c from Agner Fog's instruction tables. Those marked "estimate" are in
 * neither. Times are in cycles.
 */
#pragma once

#define MODEL_HZ 2500000000ULL

/* Operations in a cycle. */
#define DISPATCH_WIDTH 6
#define ALU_PORTS 4
#define LOAD_PORTS 3
#define STORE_PORTS 2

#define WINDOW_SIZE 256 /* instructions that are under way at once */
#define STORE_QUEUE_SIZE 64
#define RETURN_STACK_SIZE 32
#define MISPREDICTION_CYCLES 13
#define LOCK_CYCLES 8	     /* of a locked instruction, with its load */
#define INTERRUPT_CYCLES 250 /* estimate */
#define IPI_CYCLES 500	     /* estimate: from the sender's APIC to the receiver's core */

#define LINE_BITS 6
#define LINE_SIZE (1U << LINE_BITS)
#define L1_LINES 512 /* 32 KiB each, for instructions and for data */
#define L1_WAYS 8
#define L2_LINES 8192 /* 512 KiB */
#define L2_WAYS 8
#define L3_LINES 524288 /* 32 MiB, for each group of cores */
#define L3_WAYS 16
#define GROUP_CORES 8
#define MODEL_MAX_CORES 256
#define PREFETCH_STREAMS 32 /* estimate */

#define L1_CYCLES 4
#define L2_CYCLES 12
#define L3_CYCLES 46
#define MEMORY_CYCLES 260 /* estimate: 104 ns */
#define DEVICE_CYCLES 200 /* estimate */

/* For a line that another core has. The first two are published; see docs/many-cores.md. */
#define NEAR_CORE_CYCLES 58 /* 23 ns, within a group */
#define FAR_CORE_CYCLES 268 /* 107 ns, between groups */
#define HOLD_CYCLES 100	    /* estimate: how long a core that goes on writing keeps a wanted line */

/* Between two lines of a stream. */
#define L1_LINE_CYCLES 2
#define L2_LINE_CYCLES 2
#define L3_LINE_CYCLES 3
#define MEMORY_LINE_CYCLES 8 /* estimate: 20 GB/s */
#define MISSES_UNDER_WAY 24

#define TLB1_ENTRIES 64
#define TLB2_ENTRIES 2048
#define TLB_WAYS 8
#define TLB_SPACES 6 /* Linux's TLB_NR_DYN_ASIDS */
#define TLB2_CYCLES 7
#define PAGE_WALK_CYCLES 35 /* estimate, with the tables in the caches */

#define REPEAT_START_CYCLES 15
