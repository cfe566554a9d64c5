// SPDX-License-Identifier: GPL-2.0
/* Waits of known lengths, for the tests. They happen at each write to one of its parameters. */
#include <linux/delay.h>
#include <linux/kthread.h>
#include <linux/module.h>

#define KEPT __attribute__((noipa))

static DEFINE_MUTEX(contended_mutex);
static DEFINE_MUTEX(abandoned_mutex);
static DEFINE_RAW_SPINLOCK(contended_spinlock);
static DECLARE_COMPLETION(go);
static DECLARE_COMPLETION(done);

static unsigned long waited_ns;
module_param(waited_ns, ulong, 0444);
MODULE_PARM_DESC(waited_ns, "The time in mutex_lock so far, by the guest's clock");

static u64 woken_at_ns;
static unsigned long late_ns;
module_param(late_ns, ulong, 0444);
MODULE_PARM_DESC(late_ns, "The time so far from a wakeup until the thread ran, by that clock");

static atomic_long_t spun_ns;
static atomic_t spinners;

static KEPT int latecomer(void *unused)
{
	u64 start;

	wait_for_completion(&go);
	start = ktime_get_ns();
	late_ns += start - woken_at_ns;
	mutex_lock(&contended_mutex);
	waited_ns += ktime_get_ns() - start;
	mutex_unlock(&contended_mutex);
	kthread_complete_and_exit(&done, 0);
}

static __always_inline void spend(u64 ns)
{
	for (u64 end = ktime_get_ns() + ns; ktime_get_ns() < end;)
		barrier();
}

static KEPT void keep_cpu(void)
{
	preempt_disable();
	woken_at_ns = ktime_get_ns();
	complete(&go);
	spend(5 * NSEC_PER_MSEC);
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

static KEPT void spinner(void *unused)
{
	u64 start = ktime_get_ns();

	atomic_inc(&spinners);
	raw_spin_lock(&contended_spinlock);
	atomic_long_add(ktime_get_ns() - start, &spun_ns);
	raw_spin_unlock(&contended_spinlock);
	atomic_dec(&spinners);
}

/* All other CPUs wait some 2 ms for a spinlock. */
static int spin(const char *value, const struct kernel_param *parameter)
{
	raw_spin_lock(&contended_spinlock);
	smp_call_function(spinner, NULL, false);
	while (atomic_read(&spinners) < num_online_cpus() - 1)
		cpu_relax();
	spend(2 * NSEC_PER_MSEC);
	raw_spin_unlock(&contended_spinlock);
	while (atomic_read(&spinners))
		cpu_relax();
	return 0;
}

/* The time that they have waited so far, by the guest's clock. */
static int get_spun_ns(char *text, const struct kernel_param *parameter)
{
	return sysfs_emit(text, "%ld\n", atomic_long_read(&spun_ns));
}

static KEPT int deadlocker(void *unused)
{
	mutex_lock(&abandoned_mutex);
	return 0;
}

/* A thread waits for a mutex for ever. */
static int deadlock(const char *value, const struct kernel_param *parameter)
{
	struct task_struct *task;

	mutex_lock(&abandoned_mutex);
	task = kthread_run(deadlocker, NULL, "deadlocker");
	while (!IS_ERR(task) && list_empty(&abandoned_mutex.wait_list))
		usleep_range(100, 100);
	return PTR_ERR_OR_ZERO(task);
}

module_param_call(run, run, NULL, NULL, 0200);
module_param_call(spin, spin, get_spun_ns, NULL, 0600);
module_param_call(deadlock, deadlock, NULL, NULL, 0200);
MODULE_DESCRIPTION("Waits for the tests of tprof-vm");
MODULE_LICENSE("GPL");
