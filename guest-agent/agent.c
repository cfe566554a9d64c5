/*
 * tprof-agent: tells the host what it cannot find in guest memory by itself. It asks what is
 * wanted twenty times a second, and reads nothing that is not.
 */
#include <asm/prctl.h>
#include <glob.h>
#include <limits.h>
#include <pthread.h>
#include <stdatomic.h>
#include <stdio.h>
#include <sys/prctl.h>
#include <sys/syscall.h>

#include "guest-agent/guest.h"

#define POLL_INTERVAL_US 50000

static struct message reply;

/* A listing on its way to the host. */
static struct {
	char text[MESSAGE_MAX_PAYLOAD];
	size_t size;
} upload;

static void upload_flush(void)
{
	link_request(MESSAGE_AGENT_TEXT, upload.text, upload.size, &reply);
	upload.size = 0;
}

static void upload_line(const char *line)
{
	size_t size = strnlen(line, sizeof(upload.text));

	if (size > sizeof(upload.text) - upload.size)
		upload_flush();
	memcpy(upload.text + upload.size, line, size);
	upload.size += size;
}

static void upload_file(const char *path, bool (*wanted)(const char *line))
{
	FILE *file = fopen(path, "re");
	char *line = NULL;
	size_t capacity = 0;

	if (!file)
		return;
	while (getline(&line, &capacity, file) > 0)
		if (wanted(line))
			upload_line(line);
	free(line);
	fclose(file);
}

static void upload_end(enum agent_listing_kind kind, uint32_t pid)
{
	struct agent_listing listing = { kind, pid };

	upload_flush();
	link_tell("tprof-agent", MESSAGE_AGENT_END, &listing, sizeof(listing));
}

static bool is_module_symbol(const char *line)
{
	return strchr(line, '[');
}

static bool is_kernel_symbol(const char *line)
{
	return !is_module_symbol(line) && !strstr(line, " __pfx_");
}

static bool is_executable_mapping(const char *line)
{
	const char *permissions = strchr(line, ' ');

	return permissions && strlen(permissions) > 3 && permissions[3] == 'x';
}

/* @path is that of a file in sysfs, which has the address of one section of a module. */
static void upload_section(const char *path)
{
	char module[NAME_MAX + 1], address[32], line[PATH_MAX];
	FILE *file = fopen(path, "re");

	if (!file)
		return;
	if (fscanf(file, "%31s", address) == 1 &&
	    sscanf(path, "/sys/module/%255[^/]", module) == 1) {
		snprintf(line, sizeof(line), "%s s %s [%s]\n", address, basename(path), module);
		upload_line(line);
	}
	fclose(file);
}

static void upload_modules(void)
{
	glob_t found = { 0 };

	glob("/sys/module/*/sections/*", GLOB_PERIOD | GLOB_NOSORT, NULL, &found);
	for (size_t i = 0; i < found.gl_pathc; i++)
		upload_section(found.gl_pathv[i]);
	globfree(&found);
	upload_file("/proc/kallsyms", is_module_symbol);
	upload_end(AGENT_LISTING_MODULES, 0);
}

struct calibration_task {
	struct agent_task task;
	atomic_bool lit;
	atomic_bool found;
};

/*
 * The calibration task. It is a second thread, so that its TID and PID differ, and it spins in user
 * mode until the host has found it.
 */
static void *spin_until_found(void *argument)
{
	struct calibration_task *calibration_task = argument;

	calibration_task->task.pid = (uint32_t)getpid();
	calibration_task->task.tid = (uint32_t)gettid();
	calibration_task->task.gs_base = (uintptr_t)calibration_task;
	syscall(SYS_arch_prctl, ARCH_SET_GS, calibration_task->task.gs_base);
	prctl(PR_SET_NAME, calibration_task->task.name);
	calibration_task->lit = true;
	while (!calibration_task->found)
		continue;
	return NULL;
}

static bool ask_wants(struct agent_wants *wants)
{
	if (!link_request(MESSAGE_AGENT_POLL, NULL, 0, &reply))
		return false;
	memcpy(wants, reply.payload, sizeof(*wants));
	return true;
}

static void show_task(void)
{
	struct calibration_task calibration_task = { .task.name = "tprof-beacon-7f" };
	struct agent_wants wants = { .flags = AGENT_WANT_TASK };
	pthread_t thread;

	if (pthread_create(&thread, NULL, spin_until_found, &calibration_task) != 0)
		return;
	while (!calibration_task.lit)
		usleep(1000);
	if (!link_tell("tprof-agent", MESSAGE_AGENT_TASK, &calibration_task.task,
		       sizeof(calibration_task.task)))
		wants.flags = 0;
	for (int polls = 0; polls < AGENT_CALIBRATION_POLLS && (wants.flags & AGENT_WANT_TASK);
	     polls++)
		if (usleep(POLL_INTERVAL_US) < 0 || !ask_wants(&wants))
			break;
	calibration_task.found = true;
	pthread_join(thread, NULL);
}

static void serve(const struct agent_wants *wants)
{
	char path[64];

	if (wants->flags & AGENT_WANT_KALLSYMS) {
		upload_file("/proc/kallsyms", is_kernel_symbol);
		upload_end(AGENT_LISTING_KALLSYMS, 0);
	}
	if (wants->flags & AGENT_WANT_MODULES)
		upload_modules();
	if (wants->maps_pid) {
		snprintf(path, sizeof(path), "/proc/%u/maps", wants->maps_pid);
		upload_file(path, is_executable_mapping);
		upload_end(AGENT_LISTING_MAPS, wants->maps_pid);
	}
}

int agent_main(int ready_fd)
{
	struct agent_wants wants;

	prctl(PR_SET_NAME, "tprof-agent");
	for (bool first = true; ask_wants(&wants); first = false) {
		serve(&wants);
		if (first && (wants.flags & AGENT_WANT_TASK))
			show_task();
		if (first && ready_fd >= 0)
			close(ready_fd);
		if (!wants.maps_pid)
			usleep(POLL_INTERVAL_US);
	}
	fprintf(stderr, "tprof-agent: %s\n", reply.payload);
	return 1;
}
