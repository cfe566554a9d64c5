#include "host/helpers/plugin/round_robin.h"

#include <dlfcn.h>

#define STATE_REACH 512	   /* bytes of CPUState that hold the two flags */
#define ACCEL_OPS_REACH 32 /* words */

#define VIRTUAL_CLOCK 1
#define MAX_TIMERS_SKIPPED 1000 /* a guest may never wake */

typedef void kick_function(void *cpu);

static struct {
	void **current_cpu;
	bool (*cpu_thread_is_idle)(void *cpu);
	bool (*in_vcpu_thread)(void);
	void (*lock)(const char *file, int line), (*unlock)(void);
	kick_function *kick_all;
	bool (*all_are_idle)(void);
	void (*skip_to_timer)(void);
	bool (*run_timers)(int clock);
	void (*run_later)(void *cpu, void (*work)(void *cpu, void *data), void *data);

	/* From the start of a CPUState. */
	size_t stopped, exit_request;
	ptrdiff_t icount_high;
} qemu;

/* 'stopped' is the byte that makes cpu_is_stopped() true. */
static bool find_stopped(void)
{
	bool (*is_stopped)(void *cpu) = dlsym(RTLD_DEFAULT, "cpu_is_stopped");
	_Alignas(uint64_t) bool state[STATE_REACH] = { false };

	if (!is_stopped || is_stopped(state))
		return false;
	for (; qemu.stopped < STATE_REACH; qemu.stopped++) {
		state[qemu.stopped] = true;
		if (is_stopped(state))
			return true;
	}
	return false;
}

/* 'exit_request' is the one flag just after 'stopped' that is set after cpu_exit(). */
static bool find_exit_request(uint8_t *state)
{
	const size_t reach = 8;
	kick_function *cpu_exit = dlsym(RTLD_DEFAULT, "cpu_exit");
	unsigned count = 0;

	if (!cpu_exit)
		return false;
	cpu_exit(state);
	for (size_t at = qemu.stopped; at < qemu.stopped + reach; at++) {
		count += state[at];
		qemu.exit_request = state[at] ? at : qemu.exit_request;
	}
	return count == 1;
}

static void request_exit(volatile uint8_t *state)
{
	state[qemu.exit_request] = true;
	*(volatile uint16_t *)(state + qemu.icount_high) = UINT16_MAX;
}

void round_robin_yield(void)
{
	request_exit(*qemu.current_cpu);
}

/*
 * QEMU leaves its round at the first vCPU with a request. Some work that it then does for the
 * running vCPU expects that one to be still the current, so the next must have a request too.
 */
static void kick(void *cpu)
{
	void *const *state = qemu_running.states;

	if (!qemu.in_vcpu_thread())
		return qemu.kick_all(cpu);
	while (*state++ != *qemu.current_cpu)
		;
	round_robin_yield();
	if (state < qemu_running.states + TCG_MAX_VCPUS && *state)
		request_exit(*state);
}

/*
 * At each change to a timer, QEMU asks every vCPU to exit, and then goes over all of them once for
 * each request. With 128 that is most of a boot. On their own thread, only one can be running.
 */
static void replace_kick(void)
{
	void **(*get_accel)(void) = dlsym(RTLD_DEFAULT, "cpus_get_accel");
	void **ops = get_accel ? get_accel() : NULL;
	Dl_info found;

	for (size_t i = 0; ops && !qemu.kick_all && i < ACCEL_OPS_REACH; i++) {
		if (dladdr(ops[i], &found) &&
		    g_strcmp0(found.dli_sname, "rr_kick_vcpu_thread") == 0) {
			qemu.kick_all = ops[i];
			__atomic_store_n(&ops[i], kick, __ATOMIC_RELEASE);
		}
	}
}

struct notifier {
	void (*notify)(struct notifier *notifier, void *data);
	struct notifier *next, **link;
};

static void ignore(struct notifier *notifier, void *data)
{
}

/*
 * When a grace period of its RCU takes long, a newer QEMU ends the running vCPU's turn, which would
 * make runs differ. We end turns often enough. Its notifier is the one after ours on the list.
 */
static void silence_rcu(void)
{
	void (*add)(struct notifier *) = dlsym(RTLD_DEFAULT, "rcu_add_force_rcu_notifier");
	static struct notifier own = { .notify = ignore };

	if (add)
		add(&own);
	if (own.next)
		__atomic_store_n(&own.next->notify, ignore, __ATOMIC_RELEASE);
}

/* current_cpu is local to each thread, so this must run on that of the vCPUs. */
static bool find_symbols(void)
{
	const struct {
		void *pointer;
		const char *name, *name_before_9;
	} symbols[] = {
		{ &qemu.current_cpu, .name = "current_cpu" },
		{ &qemu.cpu_thread_is_idle, .name = "cpu_thread_is_idle" },
		{ &qemu.in_vcpu_thread, .name = "qemu_in_vcpu_thread" },
		{ &qemu.lock, "bql_lock_impl", "qemu_mutex_lock_iothread_impl" },
		{ &qemu.unlock, "bql_unlock", "qemu_mutex_unlock_iothread" },
		{ &qemu.all_are_idle, .name = "all_cpu_threads_idle" },
		{ &qemu.skip_to_timer, .name = "icount_start_warp_timer" },
		{ &qemu.run_timers, .name = "qemu_clock_run_timers" },
		{ &qemu.run_later, .name = "async_run_on_cpu" },
	};

	for (size_t i = 0; i < G_N_ELEMENTS(symbols); i++) {
		void *found =
			dlsym(RTLD_DEFAULT, symbols[i].name) ?:
				dlsym(RTLD_DEFAULT, symbols[i].name_before_9 ?: symbols[i].name);

		if (!found)
			return false;
		memcpy(symbols[i].pointer, &found, sizeof(found));
	}
	return true;
}

bool round_robin_find(unsigned count, struct icount first)
{
	void *(*get_cpu)(int index) = dlsym(RTLD_DEFAULT, "qemu_get_cpu");

	if (!get_cpu || !find_symbols() || *qemu.current_cpu != get_cpu(0) || !find_stopped() ||
	    !find_exit_request(get_cpu(0)))
		return false;
	qemu.icount_high = (const volatile uint8_t *)&first.low[1] - (uint8_t *)get_cpu(0);
	for (unsigned vcpu = 0; vcpu < count; vcpu++)
		qemu_running.states[vcpu] = get_cpu((int)vcpu);
	qemu_follow_vcpus(qemu.current_cpu);
	replace_kick();
	silence_rcu();
	return true;
}

void round_robin_hold(unsigned vcpu, bool held)
{
	((volatile bool *)qemu_running.states[vcpu])[qemu.stopped] = held;
}

/*
 * The main thread skips to the next timer if it finds every vCPU idle. Without the lock, it could
 * see some while they are still held, and the running one once it has halted.
 */
void round_robin_release_all(void)
{
	qemu.lock(__FILE__, __LINE__);
	for (unsigned vcpu = 0; vcpu < TCG_MAX_VCPUS && qemu_running.states[vcpu]; vcpu++)
		round_robin_hold(vcpu, false);
	qemu.unlock();
}

/* QEMU runs this under its lock, once the vCPU has halted. */
static void skip_idle_time(void *cpu, void *unused)
{
	for (unsigned timers = 0; timers < MAX_TIMERS_SKIPPED && qemu.all_are_idle(); timers++) {
		qemu.skip_to_timer();
		qemu.run_timers(VIRTUAL_CLOCK);
	}
}

/* A vCPU with work in its queue is not idle, so the main thread cannot get there first. */
void round_robin_skip_idle_time(void)
{
	qemu.run_later(*qemu.current_cpu, skip_idle_time, NULL);
}

bool round_robin_is_idle(unsigned vcpu)
{
	return qemu.cpu_thread_is_idle(qemu_running.states[vcpu]);
}
