/* The registers that KVM stores in a vCPU's shared page, each time that KVM_RUN returns. */
#pragma once

#include <linux/kvm.h>

#include "x86/regs.h"

/* For kvm_valid_regs. */
#define RUN_REGS_WANTED (KVM_SYNC_X86_REGS | KVM_SYNC_X86_SREGS)

static inline struct regs run_regs_read(const struct kvm_run *run)
{
	const struct kvm_regs *r = &run->s.regs.regs;
	const struct kvm_sregs *s = &run->s.regs.sregs;

	return (struct regs){
		.gpr = { r->rax, r->rcx, r->rdx, r->rbx, r->rsp, r->rbp, r->rsi, r->rdi, r->r8,
			 r->r9, r->r10, r->r11, r->r12, r->r13, r->r14, r->r15 },
		.ip = r->rip,
		.flags = r->rflags,
		.cr3 = s->cr3,
		.cr4 = s->cr4,
		.efer = s->efer,
		.gs_base = s->gs.base,
		.user = (s->cs.selector & 3) == 3,
	};
}
