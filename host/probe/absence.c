#include "host/probe/absence.h"

#include "host/profile/clock.h"

#define MAX_TASKS (1U << 20)

struct absences {
	const struct function *first_switch; /* the caller in a task that has never run; or NULL */
	GMutex lock;			     /* guards the rest */
	GHashTable *left_ns;		     /* by the task's address */
	uint64_t started_ns;
};

struct absences *absences_new(const struct kernel *kernel)
{
	struct absences *absences = g_new0(struct absences, 1);

	absences->first_switch =
		symtab_function_at(kernel->symtab, symtab_address(kernel->symtab, "schedule_tail"));
	absences->left_ns = g_hash_table_new(NULL, NULL);
	return absences;
}

void absences_free(struct absences *absences)
{
	g_hash_table_unref(absences->left_ns);
	g_free(absences);
}

void absences_restart(struct absences *absences)
{
	LOCKED(&absences->lock);

	g_hash_table_remove_all(absences->left_ns);
	absences->started_ns = clock_now_ns();
}

uint64_t absences_switch(struct absences *absences, struct sampler_vcpu *vcpu,
			 const struct regs *regs)
{
	struct guest *guest = &vcpu->guest;
	uint64_t task_gva = task_current(guest, &vcpu->percpu);
	uint64_t caller = paging_u64(&guest->paging, regs->gpr[GPR_SP]) - guest->slide;
	const struct function *first = absences->first_switch;
	LOCKED(&absences->lock);
	uint64_t now_ns = clock_now_ns();
	uint64_t left_ns = GPOINTER_TO_SIZE(
		g_hash_table_lookup(absences->left_ns, GSIZE_TO_POINTER(task_gva)));

	g_hash_table_remove(absences->left_ns, GSIZE_TO_POINTER(task_gva));
	if (g_hash_table_size(absences->left_ns) < MAX_TASKS)
		g_hash_table_insert(absences->left_ns, GSIZE_TO_POINTER(regs->gpr[GPR_DI]),
				    GSIZE_TO_POINTER(now_ns));
	if (!(uint32_t)guest_field(guest, task_gva, FIELD_TASK_PID) ||
	    (first && caller > first->address && caller <= first->end))
		return 0;
	return now_ns - (left_ns ?: absences->started_ns);
}
