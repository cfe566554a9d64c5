/*
 * Page faults as perf counts them: once each, with or without a mapping. The function in which the
 * kernel does so has no ftrace site, so they are seen in the two that it leads to.
 */
#include "host/event/classes.h"
#include "symbols/debug/demangle.h"

/* From include/linux/mm_types.h. The second came with Linux 6.4. */
#define FAULT_FLAG_TRIED (1 << 5)
#define FAULT_FLAG_VMA_LOCK (1 << 12)

/* The event's state: the faults last tried under the lock of one mapping, by their stack. */
#define FAULT_SLOTS 4096

static bool add_rules(const struct probe_event *event, struct rules *rules, GError **error)
{
	rules_add(rules, event, event->name, "vmlinux:__bad_area_nosemaphore")->is_optional = true;
	return true;
}

/* Other callers only ask for a page. The handler may be inlined, and was once __do_page_fault(). */
static bool is_called_by_handler(struct sampler_vcpu *vcpu, const struct site *site)
{
	const struct symtab *symtab = site->code->symtab;
	uint64_t return_gva = paging_u64(&vcpu->memory.paging, vcpu->regs->gpr[GPR_SP]);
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
static bool is_first_try(_Atomic uint64_t *tried, const struct regs *regs)
{
	uint64_t sp_gva = regs->gpr[GPR_SP], flags = regs->gpr[GPR_DX];
	uint64_t stack_hash = sp_gva * 0x9e3779b97f4a7c15ULL;
	uint64_t fault = stack_hash ^ regs->gpr[GPR_SI];
	_Atomic uint64_t *slot = &tried[(stack_hash >> 32) % FAULT_SLOTS];

	if (flags & FAULT_FLAG_VMA_LOCK) {
		*slot = fault;
		return true;
	}
	return !atomic_compare_exchange_strong(slot, &fault, 0) && !(flags & FAULT_FLAG_TRIED);
}

/* At __bad_area_nosemaphore(regs, error_code, address). The kernel's own probing does not count. */
static bool is_users(struct sampler_vcpu *vcpu)
{
	return !gva_is_kernel(vcpu->regs->gpr[GPR_DX]) &&
	       !(uint32_t)guest_field(&vcpu->memory, sampler_current_task(vcpu),
				      FIELD_TASK_FAULTS_DISABLED);
}

static void hit(struct probe_event *event, struct sampler_vcpu *vcpu, const struct site *site)
{
	const char *name = site_name(site);

	if (demangle_is_named(name, "handle_mm_fault") ?
		    is_called_by_handler(vcpu, site) && is_first_try(event->state, vcpu->regs) :
		    is_users(vcpu))
		probe_event_count(event, vcpu, (struct capture){ .extent = CAPTURE_STACK });
}

const struct event_class page_faults_class = {
	"page-faults", "faults on user addresses", "events", .alias = "faults",
	PROBED(0, .functions = NAMES("vmlinux:handle_mm_fault"), .add_rules = add_rules,
	       .state_size = FAULT_SLOTS * sizeof(uint64_t), .hit = hit)
};
