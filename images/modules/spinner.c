// SPDX-License-Identifier: GPL-2.0
/*
 * Work with a known split, and ways to hang and crash, for the tests:
 *
 *	echo "MODE MILLISECONDS" > /proc/MODULE
 *
 * The mode "fixed" takes a number of rounds instead, and does the same work whatever the clock.
 * The mode "gaps" finds for how long the vCPU gets stopped, and leaves that in a parameter.
 *
 * The spinning functions have one body, so their shares of the time are those of their loop counts.
 */
#include <linux/module.h>
#include <linux/proc_fs.h>
#include <linux/sched.h>
#include <linux/sort.h>
#include <linux/timer.h>
#include <linux/uaccess.h>

#include <asm/apic.h>
#include <asm/desc.h>
#include <asm/nmi.h>

/* noipa keeps the compiler from merging equal functions or cloning them. */
#define KEPT __attribute__((noipa, aligned(256)))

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
static struct timer_list tick_timer;
static bool ticking;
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

static void run_split(void)
{
	split(loops_per_ms / 37);
}

/* About a millisecond and a half of work, right after each tick. */
static void after_tick(struct timer_list *timer)
{
	if (READ_ONCE(ticking))
		mod_timer(timer, jiffies);
	split(loops_per_ms / 7);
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

	for (size_t i = 0; i < ARRAY_SIZE(parts); i++)
		parts[i]((i + 1) * loops_per_ms / 131);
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

static u32 gaps[400];
module_param_array(gaps, uint, NULL, 0444);
MODULE_PARM_DESC(gaps, "The longest steps of the clock in the mode \"gaps\", in ns, in no order");

/* With interrupts off, so that only the host makes gaps. */
static KEPT void run_gaps(unsigned int milliseconds)
{
	u64 now = ktime_get_ns(), end = now + milliseconds * NSEC_PER_MSEC;
	size_t shortest = 0;

	memset(gaps, 0, sizeof(gaps));
	local_irq_disable();
	while (now < end) {
		u64 before = now;

		now = ktime_get_ns();
		if (now - before <= gaps[shortest])
			continue;
		gaps[shortest] = (u32)(now - before);
		for (size_t i = 0; i < ARRAY_SIZE(gaps); i++)
			shortest = gaps[i] < gaps[shortest] ? i : shortest;
	}
	local_irq_enable();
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
	if (strcmp(mode, "fixed") == 0) {
		run_fixed(milliseconds);
		return size;
	}
	if (strcmp(mode, "gaps") == 0) {
		run_gaps(milliseconds);
		return size;
	}
	for (size_t i = 0; i < ARRAY_SIZE(modes); i++) {
		if (strcmp(mode, modes[i].name) != 0)
			continue;
		WRITE_ONCE(ticking, modes[i].step == run_background);
		if (ticking) {
			/* A host that was busy at first would make the work too short. */
			calibrate();
			mod_timer(&tick_timer, jiffies);
		}
		if (modes[i].step == run_nmi)
			register_nmi_handler(NMI_LOCAL, on_nmi, 0, KBUILD_MODNAME);
		repeat(modes[i].step, milliseconds);
		if (modes[i].step == run_nmi)
			unregister_nmi_handler(NMI_LOCAL, KBUILD_MODNAME);
		WRITE_ONCE(ticking, false);
		timer_delete_sync(&tick_timer);
		return size;
	}
	return -EINVAL;
}

static const struct proc_ops spinner_ops = { .proc_write = spinner_write };

static int __init spinner_init(void)
{
	calibrate();
	timer_setup(&tick_timer, after_tick, TIMER_PINNED);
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
