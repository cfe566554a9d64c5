// SPDX-License-Identifier: GPL-2.0
/*
 * Two threads that each add to a counter of their own, while the module loads: first in a variable,
 * then in an object of a slab cache. With PADDED, each counter has a cache line to itself. Then
 * both add to one counter, under a lock in that object.
 */
#include <linux/delay.h>
#include <linux/module.h>
#include <linux/slab.h>
#include <linux/workqueue.h>

#ifdef PADDED
#define SECOND_ALIGNMENT 64
#else
#define SECOND_ALIGNMENT 8
#endif

struct traffic {
	atomic64_t sent;
	atomic64_t received __aligned(SECOND_ALIGNMENT);
	spinlock_t lock __aligned(64);
	long errors;
};

static int rounds = 20000, locked_rounds;
static bool counts_received = true;
module_param(rounds, int, 0);
module_param(counts_received, bool, 0);
module_param(locked_rounds, int, 0);

static struct traffic all_traffic;
static struct traffic *link_traffic;
static struct work_struct works[2];
static atomic_t absent = ATOMIC_INIT(2);

static noinline void count_sent(struct traffic *traffic)
{
	for (int i = 0; i < rounds; i++)
		atomic64_inc(&traffic->sent);
}

static noinline void count_received(struct traffic *traffic)
{
	for (int i = 0; counts_received && i < rounds; i++)
		atomic64_inc(&traffic->received);
}

static noinline void count_errors(struct traffic *traffic)
{
	for (int i = 0; i < locked_rounds; i++) {
		spin_lock(&traffic->lock);
		traffic->errors++;
		ndelay(200);
		spin_unlock(&traffic->lock);
	}
}

static void count(struct work_struct *work)
{
	bool receives = work != works;

	atomic_dec(&absent);
	while (atomic_read(&absent))
		cpu_relax();
	(receives ? count_received : count_sent)(&all_traffic);
	(receives ? count_received : count_sent)(link_traffic);
	count_errors(link_traffic);
}

static int __init start(void)
{
	link_traffic = kzalloc(sizeof(*link_traffic), GFP_KERNEL);
	if (!link_traffic || num_online_cpus() < 2)
		return -EINVAL;
	/* Else the first could take this CPU, and spin before the second is queued. */
	preempt_disable();
	for (int cpu = 0; cpu < 2; cpu++) {
		INIT_WORK(&works[cpu], count);
		schedule_work_on(cpu, &works[cpu]);
	}
	preempt_enable();
	flush_work(&works[0]);
	flush_work(&works[1]);
	return 0;
}

module_init(start);
MODULE_DESCRIPTION("Two counters that may share a cache line");
MODULE_LICENSE("GPL");
