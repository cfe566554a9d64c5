// SPDX-License-Identifier: GPL-2.0
/* Waits of known lengths, for the tests. They happen at each write to its parameter "run". */
#include <linux/delay.h>
#include <linux/kthread.h>
#include <linux/module.h>

#define KEPT __attribute__((noipa))

static DEFINE_MUTEX(contended_mutex);
static DECLARE_COMPLETION(go);
static DECLARE_COMPLETION(done);

static unsigned long waited_ns;
module_param(waited_ns, ulong, 0444);
MODULE_PARM_DESC(waited_ns, "The time in mutex_lock so far, by the guest's clock");

static KEPT int latecomer(void *unused)
{
	u64 start;

	wait_for_completion(&go);
	start = ktime_get_ns();
	mutex_lock(&contended_mutex);
	waited_ns += ktime_get_ns() - start;
	mutex_unlock(&contended_mutex);
	kthread_complete_and_exit(&done, 0);
}

static KEPT void keep_cpu(void)
{
	u64 end;

	preempt_disable();
	complete(&go);
	for (end = ktime_get_ns() + 5 * NSEC_PER_MSEC; ktime_get_ns() < end;)
		barrier();
	preempt_enable();
}

/* A thread is woken behind 5 ms with preemption off, and then waits some 20 ms for a mutex. */
static KEPT int run(const char *value, const struct kernel_param *parameter)
{
	struct task_struct *task = kthread_create(latecomer, NULL, "latecomer");

	if (IS_ERR(task))
		return PTR_ERR(task);
	migrate_disable();
	kthread_bind(task, smp_processor_id());
	wake_up_process(task);
	while (READ_ONCE(task->__state) != TASK_UNINTERRUPTIBLE)
		usleep_range(1000, 1000);
	mutex_lock(&contended_mutex);
	keep_cpu();
	while (list_empty(&contended_mutex.wait_list))
		usleep_range(100, 100);
	usleep_range(20000, 20000);
	mutex_unlock(&contended_mutex);
	migrate_enable();
	wait_for_completion(&done);
	return 0;
}

module_param_call(run, run, NULL, NULL, 0200);
MODULE_DESCRIPTION("Waits for the tests of tprof-vm");
MODULE_LICENSE("GPL");
