#include "host/probe/faults.h"

#include "symbols/debug/demangle.h"

/* From include/linux/mm_types.h. The second came with Linux 6.4. */
#define FAULT_FLAG_TRIED (1 << 5)
#define FAULT_FLAG_VMA_LOCK (1 << 12)

/* Other callers only ask for a page. The handler may be inlined, and was once __do_page_fault(). */
static bool is_called_by_handler(struct sampler_vcpu *vcpu, const struct site *site,
				 const struct regs *regs)
{
	const struct symtab *symtab = site->code->symtab;
	uint64_t return_gva = paging_u64(&vcpu->memory.paging, regs->gpr[GPR_SP]);
	const struct function *caller =
		symtab_function_at(symtab, return_gva - 1 - site->code->region.bias);
	const char *name = caller ? symtab_function_name(symtab, caller) : "";

	return demangle_is_named(name, "do_user_addr_fault") ||
	       demangle_is_named(name, "exc_page_fault") ||
	       demangle_is_named(name, "handle_page_fault") ||
	       demangle_is_named(name, "do_page_fault") ||
	       demangle_is_named(name, "__do_page_fault");
}

/* At handle_mm_fault(vma, address, flags). The try after one under that lock has no flag. */
static bool is_first_try(struct faults *faults, const struct regs *regs)
{
	uint64_t sp_gva = regs->gpr[GPR_SP], flags = regs->gpr[GPR_DX];
	uint64_t stack_hash = sp_gva * 0x9e3779b97f4a7c15ULL;
	uint64_t fault = stack_hash ^ regs->gpr[GPR_SI];
	_Atomic uint64_t *slot = &faults->tried[(stack_hash >> 32) % FAULT_SLOTS];

	if (flags & FAULT_FLAG_VMA_LOCK) {
		*slot = fault;
		return true;
	}
	return !atomic_compare_exchange_strong(slot, &fault, 0) && !(flags & FAULT_FLAG_TRIED);
}

/* At __bad_area_nosemaphore(regs, error_code, address). The kernel's own probing does not count. */
static bool is_users(struct sampler_vcpu *vcpu, const struct regs *regs)
{
	uint64_t task_gva = task_current(&vcpu->memory, &vcpu->percpu);

	return !gva_is_kernel(regs->gpr[GPR_DX]) &&
	       !(uint32_t)guest_field(&vcpu->memory, task_gva, FIELD_TASK_FAULTS_DISABLED);
}

bool faults_is_new(struct faults *faults, struct sampler_vcpu *vcpu, const struct site *site,
		   const struct regs *regs)
{
	if (!demangle_is_named(symtab_function_name(site->code->symtab, site->function),
			       "handle_mm_fault"))
		return is_users(vcpu, regs);
	return is_called_by_handler(vcpu, site, regs) && is_first_try(faults, regs);
}
