/*
 * AMD's core performance counters (APM volume 2, "Performance Monitoring Counters").
 *
 * Each block of code takes its length from the budget of the CPU's mode. Only the current mode has
 * a budget, and it is too small for a counter to overflow unseen. So helper_pmu_renew() sees each
 * overflow and each change of mode, and the counts owe nothing to the host's clock.
 *
 * The interrupt comes after the block in which the counter overflows: like a real PMU, this skids.
 */

#define PMU_MSR_PAIRS 0xc0010200 /* a selector, then its count */
#define PMU_MSR_K7 0xc0010000	 /* the first four selectors, then their counts */
#define PMU_K7_COUNTERS 4
#define PMU_RANGE (1ULL << 48)
#define PMU_LARGEST_BUDGET (1ULL << 30)

#define PMU_SELECT_EVENT 0xf000000ffULL
#define PMU_SELECT_USER (1ULL << 16)
#define PMU_SELECT_KERNEL (1ULL << 17)
#define PMU_SELECT_INTERRUPT (1ULL << 20)
#define PMU_SELECT_ENABLE (1ULL << 22)
#define PMU_SELECT_GUEST (1ULL << 40)
#define PMU_SELECT_HOST (1ULL << 41)

struct pmu_event {
	uint64_t code;
	unsigned per_instruction, per_block;
};

/* Any other event never happens. */
static const struct pmu_event pmu_events[] = {
	{ 0x76, 1, 1 }, /* cycles */
	{ 0xc0, 1, 0 }, /* instructions */
	{ 0xc2, 0, 1 }, /* branches: most blocks end in one */
};

/* NULL if a counter with @selector stands still in @mode. */
static const struct pmu_event *pmu_event_in(uint64_t selector, unsigned mode)
{
	uint64_t sides = selector & (PMU_SELECT_GUEST | PMU_SELECT_HOST);

	if (!(selector & PMU_SELECT_ENABLE) ||
	    !(selector & (mode & PMU_MODE_USER ? PMU_SELECT_USER : PMU_SELECT_KERNEL)) ||
	    sides == (mode & PMU_MODE_GUEST ? PMU_SELECT_HOST : PMU_SELECT_GUEST))
		return NULL;
	for (size_t i = 0; i < ARRAY_SIZE(pmu_events); i++)
		if (pmu_events[i].code == (selector & PMU_SELECT_EVENT))
			return &pmu_events[i];
	return NULL;
}

/* Returns whether a counter asks for an interrupt. */
static bool pmu_count(struct pmu *pmu, unsigned mode, uint64_t spent)
{
	bool interrupts = false;

	for (unsigned i = 0; spent && i < PMU_COUNTERS; i++) {
		const struct pmu_event *event = pmu_event_in(pmu->selectors[i], mode);

		if (!event)
			continue;
		pmu->counts[i] += event->per_instruction * (spent >> PMU_INSTRUCTION_SHIFT) +
				  event->per_block * (uint64_t)(uint32_t)spent;
		interrupts |=
			pmu->counts[i] >= PMU_RANGE && pmu->selectors[i] & PMU_SELECT_INTERRUPT;
		pmu->counts[i] %= PMU_RANGE;
	}
	return interrupts;
}

/* Brings the counts up to date, and leaves no mode a budget. */
static void pmu_settle(CPUX86State *env)
{
	struct pmu *pmu = &env->pmu;
	bool interrupts = false;

	for (unsigned mode = 0; mode < PMU_MODES; mode++) {
		interrupts |= pmu_count(pmu, mode, pmu->granted[mode] - pmu->left[mode]);
		pmu->granted[mode] = pmu->left[mode] = 0;
	}
	if (interrupts) {
		qemu_mutex_lock_iothread();
		pmu_interrupt(env_archcpu(env)->apic_state);
		qemu_mutex_unlock_iothread();
	}
}

void helper_pmu_renew(CPUX86State *env, uint32_t mode)
{
	struct pmu *pmu = &env->pmu;
	uint64_t instructions = PMU_LARGEST_BUDGET;

	pmu_settle(env);
	for (unsigned i = 0; i < PMU_COUNTERS; i++) {
		const struct pmu_event *event = pmu_event_in(pmu->selectors[i], mode);

		/* At worst, each instruction is a block. */
		if (event)
			instructions = MIN(instructions,
					   (PMU_RANGE - pmu->counts[i]) /
						   (event->per_instruction + event->per_block));
	}
	pmu->granted[mode] = pmu->left[mode] = instructions << PMU_INSTRUCTION_SHIFT;
}

static uint64_t *pmu_register(struct pmu *pmu, uint32_t msr, bool *is_count)
{
	uint32_t paired = msr - PMU_MSR_PAIRS, k7 = msr - PMU_MSR_K7, counter;

	if (paired < 2 * PMU_COUNTERS) {
		*is_count = paired % 2;
		counter = paired / 2;
	} else if (k7 < 2 * PMU_K7_COUNTERS) {
		*is_count = k7 / PMU_K7_COUNTERS;
		counter = k7 % PMU_K7_COUNTERS;
	} else {
		return NULL;
	}
	return *is_count ? &pmu->counts[counter] : &pmu->selectors[counter];
}

static void pmu_read(CPUX86State *env, const uint64_t *value)
{
	pmu_settle(env);
	env->regs[R_EAX] = (uint32_t)*value;
	env->regs[R_EDX] = *value >> 32;
}

bool pmu_read_msr(CPUX86State *env)
{
	bool is_count;
	const uint64_t *value = pmu_register(&env->pmu, env->regs[R_ECX], &is_count);

	if (value)
		pmu_read(env, value);
	return value;
}

bool pmu_write_msr(CPUX86State *env)
{
	bool is_count;
	uint64_t *value = pmu_register(&env->pmu, env->regs[R_ECX], &is_count);

	if (!value)
		return false;
	pmu_settle(env);
	*value = env->regs[R_EDX] << 32 | (uint32_t)env->regs[R_EAX];
	if (is_count)
		*value %= PMU_RANGE;
	return true;
}

void helper_pmu_rdpmc(CPUX86State *env)
{
	uint32_t counter = env->regs[R_ECX];
	bool allowed = !(env->hflags & HF_CPL_MASK) || env->cr[4] & CR4_PCE_MASK;

	if (allowed)
		cpu_svm_check_intercept_param(env, SVM_EXIT_RDPMC, 0, GETPC());
	if (!allowed || counter >= PMU_COUNTERS)
		raise_exception_err_ra(env, EXCP0D_GPF, 0, GETPC());
	pmu_read(env, &env->pmu.counts[counter]);
}
