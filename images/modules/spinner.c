// SPDX-License-Identifier: GPL-2.0
/*
 * Work with a known split, and ways to hang and crash, for the tests:
 *
 *	echo "MODE MILLISECONDS" > /proc/MODULE
 *
 * The modes "fixed" and "memory" take a number of rounds instead, whatever the clock.
 *
 * The spinning functions have one body, so their shares of the time are those of their loop counts.
 */
#include <linux/hrtimer.h>
#include <linux/module.h>
#include <linux/proc_fs.h>
#include <linux/sched.h>
#include <linux/sort.h>
#include <linux/uaccess.h>
#include <linux/version.h>

#include <asm/apic.h>
#include <asm/desc.h>
#include <asm/nmi.h>

/* noipa keeps the compiler from merging equal functions or cloning them. Clang lacks it. */
#define KEPT noinline __attribute__((noipa, aligned(256)))

#define TICK_MODE HRTIMER_MODE_REL_PINNED_SOFT

/* Divisions, whose cost does not depend on how the code is aligned, on a CPU or in an emulator. */
#define DIVIDE(times)                                                                    \
	asm volatile(".rept " #times "; mov $-1, %%rax; xor %%edx, %%edx; div %0; .endr" \
		     :                                                                   \
		     : "r"(3UL)                                                          \
		     : "rax", "rdx")

#define SPINNER(name)                              \
	static KEPT void name(unsigned long loops) \
	{                                          \
		while (loops--)                    \
			DIVIDE(16);                \
	}

SPINNER(spin_50)
SPINNER(spin_30)
SPINNER(spin_20)
SPINNER(spin_irqs_on)
SPINNER(spin_irqs_off)
SPINNER(spin_background)
SPINNER(spin_in_nmi)
SPINNER(OWN_FUNCTION)
SPINNER(part_1)
SPINNER(part_2)
SPINNER(part_3)
SPINNER(part_4)
SPINNER(part_5)
SPINNER(part_6)
SPINNER(part_7)
SPINNER(part_8)
SPINNER(part_9)
SPINNER(part_10)

static unsigned long loops_per_ms;
static struct hrtimer tick_timer;
static unsigned long loops_done; /* of a known split */

static void split(unsigned long unit)
{
	spin_50(5 * unit);
	spin_30(3 * unit);
	spin_20(2 * unit);
	WRITE_ONCE(loops_done, loops_done + 10 * unit);
}

static unsigned int slower;
module_param(slower, uint, 0644);
MODULE_PARM_DESC(slower, "By how many percent spin_20 does more work in the mode \"fixed\"");

static KEPT void fill_once(void)
{
	static char area[1000];
	unsigned long size = sizeof(area);
	char *at = area;

	asm volatile("rep stosb" : "+D"(at), "+c"(size) : "a"(0) : "memory");
}

/* One of these five-byte instructions lies in two pages, which an emulator treats specially. */
static __attribute__((noipa, aligned(PAGE_SIZE))) void cross_page(void)
{
	asm volatile(".rept 900; mov $1, %%eax; .endr" ::: "rax");
}

static KEPT void run_fixed(unsigned int rounds)
{
	cross_page();
	while (rounds--) {
		spin_50(2500);
		spin_30(1500);
		spin_20(1000 + 10UL * slower);
		fill_once();
		cond_resched();
	}
}

static unsigned int copied = 2048;
module_param(copied, uint, 0644);
MODULE_PARM_DESC(copied, "How many bytes copy_block copies in the mode \"memory\"");

static unsigned int stride = 1;
module_param(stride, uint, 0644);
MODULE_PARM_DESC(stride, "Above 1, walk_list meets its nodes out of order");

static struct list_node {
	struct list_node *next;
} ____cacheline_aligned list_nodes[4096];

static KEPT void copy_block(void)
{
	static char from[PAGE_SIZE] __aligned(PAGE_SIZE), to[PAGE_SIZE] __aligned(PAGE_SIZE);
	unsigned long size = min_t(unsigned long, copied, PAGE_SIZE);
	char *source = from, *target = to;

	asm volatile("rep movsb" : "+S"(source), "+D"(target), "+c"(size) : : "memory");
}

static KEPT void walk_list(void)
{
	struct list_node *node = list_nodes;

	do
		node = READ_ONCE(node->next);
	while (node != list_nodes);
}

/* A linear congruence with these constants visits every node. */
static KEPT void run_memory(unsigned int rounds)
{
	for (size_t i = 0; i < ARRAY_SIZE(list_nodes); i++)
		list_nodes[i].next =
			&list_nodes[(i * (4 * stride - 3) + 1) % ARRAY_SIZE(list_nodes)];
	while (rounds--) {
		spin_20(1000 + 10UL * slower);
		for (int i = 0; i < 100; i++)
			copy_block();
		walk_list();
		cond_resched();
	}
}

/* From half of @loops to one and a half, so that no fixed period stays in step with the work. */
static __always_inline unsigned long vary(unsigned long loops)
{
	static u64 state;

	state = state * 6364136223846793005ULL + 1442695040888963407ULL;
	return loops / 2 + (state >> 33) % (loops | 1);
}

static void run_split(void)
{
	split(vary(loops_per_ms / 37));
}

static void run_split_off(void)
{
	unsigned long unit = vary(loops_per_ms / 37);

	spin_50(5 * unit);
	local_irq_disable();
	spin_30(3 * unit);
	local_irq_enable();
	spin_20(2 * unit);
	loops_done += 10 * unit;
}

/*
 * About a millisecond and a half of work, right after each tick of a timer. Its pauses vary: the
 * kernel's own tick keeps in step with the host's, which would always slow the same function.
 */
static enum hrtimer_restart after_tick(struct hrtimer *timer)
{
	split(loops_per_ms / 7);
	hrtimer_set_expires(timer, ktime_add_ns(ktime_get(), vary(2 * NSEC_PER_MSEC)));
	return HRTIMER_RESTART;
}

static KEPT void run_background(void)
{
	spin_background(loops_per_ms / 10);
	barrier();
}

static void run_irqs_off(void)
{
	spin_irqs_on(7 * (loops_per_ms / 37));
	local_irq_disable();
	spin_irqs_off(3 * (loops_per_ms / 37));
	local_irq_enable();
	loops_done += 10 * (loops_per_ms / 37);
}

/* One block without a branch, against a handful of instructions in its caller. */
static KEPT void straight_leaf(void)
{
	DIVIDE(120);
}

static KEPT void run_leaf(void)
{
	for (int i = 0; i < 1000; i++)
		straight_leaf();
}

/* The same over some thirty blocks, for a CPU that takes interrupts only between blocks. */
static KEPT void long_leaf(void)
{
	DIVIDE(5000);
}

static KEPT void run_long_leaf(void)
{
	for (int i = 0; i < 30; i++)
		long_leaf();
}

static int on_nmi(unsigned int type, struct pt_regs *regs)
{
	spin_in_nmi(loops_per_ms);
	return NMI_HANDLED;
}

static KEPT void run_nmi(void)
{
	apic->send_IPI_mask(cpumask_of(get_cpu()), NMI_VECTOR);
	put_cpu();
	run_background();
	barrier();
}

static void run_ten(void)
{
	static void (*const parts[])(unsigned long) = { part_1, part_2, part_3, part_4, part_5,
							part_6, part_7, part_8, part_9, part_10 };
	unsigned long loops = vary(loops_per_ms);

	for (size_t i = 0; i < ARRAY_SIZE(parts); i++)
		parts[i]((i + 1) * loops / 131);
}

static void run_own(void)
{
	OWN_FUNCTION(loops_per_ms);
}

/* The list's links and this module's place in it are nonsense for a while. */
static void run_corrupt_list(void)
{
	struct list_head *link = &THIS_MODULE->list, *head = link->prev, saved = *link;

	local_irq_disable();
	link->next = link;
	link->prev = (struct list_head *)0xffffc90000000008;
	spin_irqs_off(loops_per_ms);
	*link = saved;
	head->next = link;
	local_irq_enable();
}

/* So are the return addresses of its callers. */
static KEPT void run_corrupt_stack(void)
{
	static unsigned long saved[32];
	volatile unsigned long *stack = (unsigned long *)current_stack_pointer;
	unsigned long loops = 20 * loops_per_ms;

	local_irq_disable();
	for (size_t i = 0; i < ARRAY_SIZE(saved); i++) {
		saved[i] = stack[i];
		stack[i] = (unsigned long)stack + i;
	}
	while (loops--)
		barrier();
	for (size_t i = 0; i < ARRAY_SIZE(saved); i++)
		stack[i] = saved[i];
	local_irq_enable();
}

static KEPT void stuck_inner(void)
{
	while (READ_ONCE(loops_per_ms))
		barrier();
}

static KEPT void stuck_outer(void)
{
	local_irq_disable();
	stuck_inner();
	local_irq_enable();
}

static KEPT void stuck_halted(void)
{
	local_irq_disable();
	while (READ_ONCE(loops_per_ms))
		asm volatile("hlt");
	local_irq_enable();
}

static KEPT void stuck_on_lock(void)
{
	static DEFINE_RAW_SPINLOCK(lock);

	raw_spin_lock(&lock);
	raw_spin_lock(&lock);
	raw_spin_unlock(&lock);
	raw_spin_unlock(&lock);
}

/* As in a deadlock, but for four seconds. */
static KEPT void wait_a_while(void *unused)
{
	for (u64 end = rdtsc() + 4000ULL * tsc_khz; rdtsc() < end;)
		cpu_relax();
}

static void run_all_wait(void)
{
	on_each_cpu(wait_a_while, NULL, true);
}

static void run_triple_fault(void)
{
	static const struct desc_ptr none;

	local_irq_disable();
	native_load_idt(&none);
	asm volatile("int $14" ::: "memory");
}

static const struct {
	const char *name;
	void (*step)(void);
} modes[] = {
	{ "split", run_split },
	{ "split-off", run_split_off },
	{ "tick", run_background },
	{ "irqs-off", run_irqs_off },
	{ "leaf", run_leaf },
	{ "long-leaf", run_long_leaf },
	{ "nmi", run_nmi },
	{ "own", run_own },
	{ "ten", run_ten },
	{ "corrupt-list", run_corrupt_list },
	{ "corrupt-stack", run_corrupt_stack },
	{ "hang", stuck_outer },
	{ "halt", stuck_halted },
	{ "deadlock", stuck_on_lock },
	{ "all-wait", run_all_wait },
	{ "triple-fault", run_triple_fault },
};

static int compare_times(const void *a, const void *b)
{
	return (*(const u32 *)a > *(const u32 *)b) - (*(const u32 *)a < *(const u32 *)b);
}

/*
 * By the median: some tries are interrupted, and in some the clock stands still, since QEMU stops
 * it before it stops the vCPUs.
 */
static void calibrate(void)
{
	u32 times_ns[51];

	for (size_t done = 0; done < ARRAY_SIZE(times_ns);) {
		u64 start = ktime_get_ns();

		spin_background(5000);
		times_ns[done] = (u32)(ktime_get_ns() - start);
		if (times_ns[done])
			done++;
	}
	sort(times_ns, ARRAY_SIZE(times_ns), sizeof(times_ns[0]), compare_times, NULL);
	loops_per_ms =
		max_t(u64, loops_per_ms, 5000 * NSEC_PER_MSEC / times_ns[ARRAY_SIZE(times_ns) / 2]);
}

/* A known split goes on until it has had that much CPU time, however busy the host is. */
static KEPT void repeat(void (*step)(void), unsigned int milliseconds)
{
	u64 end = ktime_get_ns() + milliseconds * NSEC_PER_MSEC;

	loops_done = 0;
	do {
		step();
		cond_resched();
	} while (ktime_get_ns() < end ||
		 (READ_ONCE(loops_done) && loops_done < milliseconds * loops_per_ms));
}

static ssize_t spinner_write(struct file *file, const char __user *data, size_t size,
			     loff_t *offset)
{
	char line[48] = "", mode[24];
	unsigned int milliseconds;

	if (copy_from_user(line, data, min(size, sizeof(line) - 1)) ||
	    sscanf(line, "%23s %u", mode, &milliseconds) != 2)
		return -EINVAL;
	BUG_ON(strcmp(mode, "oops") == 0);
	if (WARN_ON(strcmp(mode, "warn") == 0))
		return size;
	if (strcmp(mode, "fixed") == 0) {
		run_fixed(milliseconds);
		return size;
	}
	if (strcmp(mode, "memory") == 0) {
		run_memory(milliseconds);
		return size;
	}
	for (size_t i = 0; i < ARRAY_SIZE(modes); i++) {
		if (strcmp(mode, modes[i].name) != 0)
			continue;
		if (modes[i].step == run_background) {
			/* A host that was busy at first would make the work too short. */
			calibrate();
			hrtimer_start(&tick_timer, 0, TICK_MODE);
		}
		if (modes[i].step == run_nmi)
			register_nmi_handler(NMI_LOCAL, on_nmi, 0, KBUILD_MODNAME);
		repeat(modes[i].step, milliseconds);
		if (modes[i].step == run_nmi)
			unregister_nmi_handler(NMI_LOCAL, KBUILD_MODNAME);
		hrtimer_cancel(&tick_timer);
		return size;
	}
	return -EINVAL;
}

static const struct proc_ops spinner_ops = { .proc_write = spinner_write };

static int __init spinner_init(void)
{
	calibrate();
#if LINUX_VERSION_CODE < KERNEL_VERSION(6, 13, 0)
	hrtimer_init(&tick_timer, CLOCK_MONOTONIC, TICK_MODE);
	tick_timer.function = after_tick;
#else
	hrtimer_setup(&tick_timer, after_tick, CLOCK_MONOTONIC, TICK_MODE);
#endif
	return proc_create(KBUILD_MODNAME, 0200, NULL, &spinner_ops) ? 0 : -ENOMEM;
}

static void __exit spinner_exit(void)
{
	remove_proc_entry(KBUILD_MODNAME, NULL);
}

module_init(spinner_init);
module_exit(spinner_exit);
MODULE_DESCRIPTION("Workloads for the tests of tprof-vm");
MODULE_LICENSE("GPL");
