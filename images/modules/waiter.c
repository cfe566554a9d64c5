// SPDX-License-Identifier: GPL-2.0
/*
 * Calls of known lengths, and returns that are hard to see, for the tests:
 *
 *	echo "MODE COUNT" > /proc/waiter
 */
#include <linux/delay.h>
#include <linux/jump_label.h>
#include <linux/module.h>
#include <linux/proc_fs.h>
#include <linux/sched.h>
#include <linux/uaccess.h>

/* noipa keeps the compiler from merging equal functions or cloning them. */
#define KEPT __attribute__((noipa))

static unsigned int slower;
module_param(slower, uint, 0644);
MODULE_PARM_DESC(slower, "By how many percent the long waits are longer");

static KEPT void wait_for(unsigned long microseconds)
{
	for (u64 end = ktime_get_ns() + microseconds * NSEC_PER_USEC; ktime_get_ns() < end;)
		cpu_relax();
}

static void run_waits(unsigned int count)
{
	for (unsigned int i = 1; i <= count; i++) {
		wait_for(i % 10 ? 1000 : 10000 + 100UL * slower);
		cond_resched();
	}
}

static KEPT long tail_callee(long number)
{
	return number + 0x100;
}

static KEPT long tail_caller(long number)
{
	return tail_callee(2 * number);
}

static KEPT long recurse(long depth) /* NOLINT(misc-no-recursion) */
{
	long below = depth ? recurse(depth - 1) : -1;

	barrier();
	return below + 1;
}

static KEPT long pointed_to(long number)
{
	return number + 0x200;
}

static KEPT long through_pointer(long (*function)(long))
{
	return function(0);
}

static void run_shapes(unsigned int count)
{
	while (count--) {
		tail_caller(3);
		recurse(4);
		through_pointer(pointed_to);
	}
}

/* It returns on another CPU, if there is one, and gives the numbers of both. */
static KEPT long sleep_and_move(void)
{
	unsigned int from = raw_smp_processor_id();

	set_cpus_allowed_ptr(current, cpumask_of((from + 1) % num_online_cpus()));
	msleep(20);
	return 0x10 * from + raw_smp_processor_id();
}

static void run_moves(unsigned int count)
{
	while (count--)
		sleep_and_move();
}

/* The NOP, in the middle of a block, has more on the stack than the block's start. */
static KEPT void long_instruction(void)
{
	asm volatile("movabs $0x1122334455667788, %%rax; push %%rax; push %%rax; nop;"
		     "pop %%rax; pop %%rax" ::
			     : "rax");
}

static void run_long_instruction(unsigned int count)
{
	while (count--)
		long_instruction();
}

static DEFINE_STATIC_KEY_FALSE(detour);

static __cold KEPT long seldom(void)
{
	return 0x300;
}

/* While the key is off, no jump leads to its tail call. */
static KEPT long behind_key(void)
{
	return static_branch_unlikely(&detour) ? seldom() : 0;
}

static void run_detours(unsigned int count)
{
	behind_key();
	static_branch_enable(&detour);
	while (count--)
		behind_key();
	static_branch_disable(&detour);
}

/* Its result leaves the upper half of RAX clear. */
static KEPT int fail_if_odd(unsigned int number)
{
	return number % 2 ? -ECHILD : 0;
}

struct two_words {
	long words[2];
};

struct three_words {
	long words[3];
};

/* The first struct takes two registers, the second the stack, and so does the third. */
static KEPT long after_structs(struct two_words two, int first, struct three_words three,
			       long second, kuid_t user, struct two_words late, short third,
			       const char *last)
{
	return first;
}

/* As rustc would name <waiter::Pair<i32, u32>>::check. */
static KEPT long like_rust(long number) __asm__("_RNvMCs4fqI2P2rA04_6waiterINtB2_4PairlmE5check");
static KEPT long like_rust(long number)
{
	return number;
}

static void run_types(unsigned int count)
{
	const struct two_words two = { { 101, 102 } };

	while (count--) {
		fail_if_odd(count);
		after_structs(two, -1, (struct three_words){ { 103, 104, 105 } }, count,
			      KUIDT_INIT(1000), two, -3, "the last");
		like_rust(count);
	}
}

static const struct {
	const char *name;
	void (*run)(unsigned int count);
} modes[] = {
	{ "waits", run_waits }, { "shapes", run_shapes },
	{ "moves", run_moves }, { "instruction", run_long_instruction },
	{ "types", run_types }, { "detours", run_detours },
};

static ssize_t waiter_write(struct file *file, const char __user *data, size_t size, loff_t *offset)
{
	char line[48] = "", mode[24];
	unsigned int count;

	if (copy_from_user(line, data, min(size, sizeof(line) - 1)) ||
	    sscanf(line, "%23s %u", mode, &count) != 2)
		return -EINVAL;
	for (size_t i = 0; i < ARRAY_SIZE(modes); i++) {
		if (strcmp(mode, modes[i].name) == 0) {
			modes[i].run(count);
			return size;
		}
	}
	return -EINVAL;
}

static const struct proc_ops waiter_ops = { .proc_write = waiter_write };

static int __init waiter_init(void)
{
	return proc_create(KBUILD_MODNAME, 0200, NULL, &waiter_ops) ? 0 : -ENOMEM;
}

static void __exit waiter_exit(void)
{
	remove_proc_entry(KBUILD_MODNAME, NULL);
}

module_init(waiter_init);
module_exit(waiter_exit);
MODULE_DESCRIPTION("Timed calls for the tests of tprof-vm");
MODULE_LICENSE("GPL");
