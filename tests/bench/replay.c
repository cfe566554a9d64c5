/*
 * The host's own costs, as lines of a key and a value for replay.py.
 *
 * It boots a stock kernel under QEMU, runs a workload, and copies the guest's memory at a sample
 * with a deep stack. That one sample is then replayed from the copy.
 */
#include <fcntl.h>
#include <poll.h>
#include <stdio.h>
#include <sys/socket.h>

#include "base/clock.h"
#include "base/file.h"
#include "host/guest/channel.h"
#include "host/launch/drivers.h"
#include "host/launch/launch.h"
#include "host/sample/output.h"
#include "host/sample/writer.h"
#include "host/target/tcg_timer/tcg_timer.h"

#define DEPTH 20
#define BATCH 2000
#define BATCHES 200
#define LONG_RUN_SAMPLES 3000000

/* Only to see that the program works: it does too little for its figures to mean anything. */
static bool brief;

static void show(const char *key, double value)
{
	printf("%s %g\n", key, value);
}

static void check(bool good, const GError *error)
{
	if (good)
		return;
	fprintf(stderr, "replay: %s\n", error ? error->message : "the guest gave no deep stack");
	exit(2);
}

static void measure_loading(const char *image)
{
	uint64_t fastest_ns = UINT64_MAX;

	for (unsigned round = 0; round < (brief ? 1 : 6); round++) {
		uint64_t start_ns = clock_now_ns();
		OWNED(kernel) kernel =
			kernel_load(&(struct kernel_sources){ .image = image }, NULL);

		check(kernel, NULL);
		fastest_ns = MIN(fastest_ns, clock_now_ns() - start_ns);
	}
	show("load", (double)fastest_ns / 1e6);
}

/* The link wraps sample_capture(), so that this sees what the target gives it. */
static struct {
	struct vcpu_stop stop;
	struct ram ram;
	const struct ram *live;
	atomic_bool taken;
	bool (*wanted)(struct sampler *sampler, const struct unwind_stack *stack);
	uint64_t longest_ns;
} capture;

typeof(sample_capture) real_capture __asm__("__real_sample_capture");
typeof(sample_capture) spy_capture __asm__("__wrap_sample_capture");

static bool passes_a_module(struct sampler *sampler, const struct unwind_stack *stack)
{
	bool in_module = false;

	for (unsigned i = 0; i < stack->depth; i++)
		in_module |= !(stack->frames[i].flags & FRAME_USER) &&
			     stack->frames[i].object > sampler_codemap(sampler)->kernel_object;
	return stack->depth >= DEPTH && stack->depth <= DEPTH + 2 && in_module &&
	       (stack->frames[stack->depth - 1].flags & FRAME_USER);
}

static bool is_deep_in_both(struct sampler *sampler, const struct unwind_stack *stack)
{
	unsigned user = 0;

	for (unsigned i = 0; i < stack->depth; i++)
		user += !!(stack->frames[i].flags & FRAME_USER);
	return user >= DEPTH && stack->depth - user >= DEPTH && stack->depth <= 2 * DEPTH + 2;
}

void spy_capture(struct sample *sample, struct sampler_vcpu *vcpu, const struct capture *what)
{
	uint64_t start_ns = clock_now_ns(), took_ns;

	real_capture(sample, vcpu, what);
	took_ns = clock_now_ns() - start_ns;
	capture.longest_ns = MAX(capture.longest_ns, took_ns);
	if (capture.taken || vcpu->stop->halted || !capture.wanted(vcpu->sampler, &sample->stack))
		return;
	check(ram_create(&capture.ram, capture.live->size, false, NULL), NULL);
	memcpy(capture.ram.host, capture.live->host, capture.ram.size);
	capture.stop = *vcpu->stop;
	capture.taken = true;
}

/* Answers init, and drops the rest, until the sample is taken. */
static void serve_guest(const struct launch *launch)
{
	g_autofree struct channel *channel = g_new0(struct channel, 1);
	uint64_t deadline_ns = clock_now_ns() + 300 * NS_PER_S;
	struct channel_message message;
	char ignored[4096];

	channel->fd =
		launch->lines[driver_is_built_in(launch->machine.kernel, DRIVER_VIRTIO_CONSOLE) ?
				      LINE_VIRTIO :
				      LINE_SERIAL];
	while (!capture.taken && clock_now_ns() < deadline_ns) {
		poll(&(struct pollfd){ channel->fd, POLLIN, 0 }, 1, 10);
		recv(launch->lines[LINE_CONSOLE], ignored, sizeof(ignored), MSG_DONTWAIT);
		channel_fill(channel);
		while (channel_next(channel, &message))
			if (message.type == MESSAGE_HELLO || message.type == MESSAGE_START)
				channel_send(channel, MESSAGE_REPLY, NULL, 0);
	}
	check(capture.taken, NULL);
}

static void capture_sample(struct launch *launch, struct sampler *sampler)
{
	struct event_plan plan = { .timer_events = 1, .timer_period_ns = NS_PER_MS };
	g_autoptr(GPtrArray) notes = g_ptr_array_new_with_free_func(g_free);
	g_autoptr(GError) error = NULL;
	struct target *target = target_tcg_timer.create(
		&(struct target_config){ .machine = &launch->machine,
					 .vcpus = &(struct target_vcpus){ 0 },
					 .events = &plan,
					 .sampler = sampler,
					 .notes = notes },
		&error);

	check(target, error);
	capture.live = target->ram.context;
	sampler_set_ram(sampler, target->ram);
	target->ops->set_mode(target, TARGET_SAMPLE);
	target->ops->start(target);
	serve_guest(launch);
	target->ops->stop(target, NULL);
	target->ops->destroy(target);
	sampler_set_ram(sampler, ram_reader(&capture.ram));
	/* Its cached translations point into the memory that is gone. */
	paging_enter(&sampler_vcpu(sampler, 0)->memory.paging, sampler_ram(sampler),
		     &capture.stop.regs);
}

static int compare_times(const void *a, const void *b)
{
	return (*(const uint64_t *)a > *(const uint64_t *)b) -
	       (*(const uint64_t *)a < *(const uint64_t *)b);
}

static double sample_us(struct sampler *sampler, unsigned depth)
{
	struct ring *ring = sampler_ring(sampler_vcpu(sampler, 0));
	unsigned batch_size = brief ? 1 : BATCH;
	uint64_t times[BATCHES], median;
	struct sample sample;

	for (unsigned batch = 0; batch < BATCHES; batch++) {
		uint64_t start_ns = clock_now_ns();

		ring->tail = ring->head;
		for (unsigned i = 0; i < batch_size; i++) {
			struct sampler_vcpu *vcpu = sampler_enter(sampler, &capture.stop);

			sample_init(&sample, SAMPLE_KERNEL);
			real_capture(&sample, vcpu, &(struct capture){ .extent = CAPTURE_STACK });
			sample_emit(&sample, vcpu, NULL, 1, 1);
		}
		times[batch] = clock_now_ns() - start_ns;
	}
	check(sample.stack.depth >= depth, NULL);
	qsort(times, BATCHES, sizeof(times[0]), compare_times);
	median = times[BATCHES / 2];
	return (double)median / batch_size / 1e3;
}

static double resident_mib(void)
{
	g_autofree char *status = NULL;

	g_file_get_contents("/proc/self/status", &status, NULL, NULL);
	return g_ascii_strtod(strstr(status, "VmRSS:") + strlen("VmRSS:"), NULL) / 1024;
}

/* The worst case for the writer's tables: no stack and no task is ever seen twice. */
static void measure_memory(struct sampler *sampler)
{
	g_autofree char *directory = g_dir_make_tmp(NULL, NULL);
	g_autofree char *path = g_build_filename(directory, "long.data", NULL);
	const struct run_facts facts = { 0 };
	OWNED_FD file = creat(path, 0600);
	struct writer *writer = writer_start(output_adopt(file, path, NULL), path, sampler, NULL,
					     &facts, false, NULL);
	struct packed_sample record = { RECORD_SAMPLE, .depth = 4, .has_task = true };
	struct frame frames[4] = { 0 };
	const struct bytes parts[RING_PARTS] = { { (const uint8_t *)&record, sizeof(record) },
						 { (const uint8_t *)frames, sizeof(frames) } };
	double most = resident_mib();

	for (uint32_t i = 0; i < (brief ? 1000 : LONG_RUN_SAMPLES); i++) {
		record.task.tid = i;
		frames[2].address = i;
		while (!ring_push(sampler_ring(sampler_vcpu(sampler, 0)), parts)) {
			double now = resident_mib();

			most = MAX(most, now);
			g_usleep(10000);
		}
	}
	writer_finish(writer, &facts, NULL);
	file_remove_tree(directory);
	show("memory", most);
}

static void measure_kernel(struct launch *launch, struct sampler *sampler, const char *image)
{
	measure_loading(image);
	capture.wanted = passes_a_module;
	capture_sample(launch, sampler);
	show("sample", sample_us(sampler, DEPTH));
	ram_destroy(&capture.ram);
	measure_memory(sampler);
}

static gboolean is_large_library(void *key, void *value, void *unused)
{
	const struct code *code = value;

	return code->region.cfi && code->symtab->functions->len &&
	       g_ascii_strtoull(key, NULL, 10) >= 100000000;
}

static void measure_user(struct launch *launch, struct sampler *sampler)
{
	capture.wanted = is_deep_in_both;
	capture_sample(launch, sampler);
	check(g_hash_table_find(sampler_codemap(sampler)->user_files, is_large_library, NULL),
	      NULL);
	show("longest", (double)capture.longest_ns / 1e6);
	show("user-sample", sample_us(sampler, 2 * DEPTH));
	ram_destroy(&capture.ram);
}

/* replay IMAGE brief|full kernel|user SCRIPT FILE... */
int main(int argc, char **argv)
{
	static char shell[] = "sh", option[] = "-c";
	char *script = argc > 4 ? argv[4] : NULL;
	struct launch_options options = { .command = (char *[]){ shell, option, script, NULL },
					  .cpus = 1,
					  .copies = argv + MIN(argc, 5) };
	struct guest_clock clock = { 0 };
	struct kernel_files files = { 0 };
	struct elf_file *not_unpacked = NULL;
	g_autoptr(GError) error = NULL;
	OWNED(kernel) kernel = NULL;
	OWNED(launch) launch = NULL;
	OWNED(sampler) sampler = NULL;

	check(argc > 5 && locate_kernel(&files, argv[1], NULL, &error), error);
	check((kernel = kernel_load(&(struct kernel_sources){ .image = files.image }, &error)),
	      error);
	check((launch = launch_prepare(&options, kernel, &files, &error)), error);
	launch->machine.kernel_elf = &not_unpacked;
	sampler = sampler_new(&(struct sampler_config){
		kernel, 1, &clock, .files = { .read = launch_read_file, .context = launch } });
	brief = strcmp(argv[2], "brief") == 0;
	if (strcmp(argv[3], "user") == 0)
		measure_user(launch, sampler);
	else
		measure_kernel(launch, sampler, files.image);
	kernel_files_clear(&files);
	return 0;
}
