/* The register sets that XSAVE keeps: a guest is offered only those that it can turn on. */
#pragma once

#include <linux/kvm.h>

/* Asks the host for the sets that it gives only on request. Call it before the first vCPU. */
void xsave_request_components(void);

/* Takes each set that XSETBV would refuse out of @cpuid, with the features that need it. */
void xsave_fit(struct kvm_cpuid2 *cpuid);
