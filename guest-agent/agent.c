/*
 * tprof-agent: tells the host what it cannot find in guest memory by itself. It asks what is
 * wanted twenty times a second, and reads nothing that is not.
 */
#include <asm/prctl.h>
#include <dirent.h>
#include <limits.h>
#include <pthread.h>
#include <stdatomic.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/prctl.h>
#include <sys/syscall.h>
#include <unistd.h>

#include "guest-agent/guest.h"

#define POLL_INTERVAL_US 50000

static struct message reply;

/* Says why, if the host refuses. */
static bool tell_host(enum message_type type, const void *payload, size_t size)
{
	bool taken = link_request(type, payload, size, &reply);

	if (!taken)
		fprintf(stderr, "tprof-agent: %s\n", reply.payload);
	return taken;
}

/* A listing on its way to the host. */
struct upload {
	char text[MESSAGE_MAX_PAYLOAD];
	size_t size;
};

static void upload_flush(struct upload *upload)
{
	link_request(MESSAGE_AGENT_TEXT, upload->text, upload->size, &reply);
	upload->size = 0;
}

static void upload_line(struct upload *upload, const char *line)
{
	size_t size = strnlen(line, sizeof(upload->text));

	if (size > sizeof(upload->text) - upload->size)
		upload_flush(upload);
	memcpy(upload->text + upload->size, line, size);
	upload->size += size;
}

static void upload_file(struct upload *upload, const char *path, bool (*wanted)(const char *line))
{
	FILE *file = fopen(path, "re");
	char *line = NULL;
	size_t capacity = 0;

	if (!file)
		return;
	while (getline(&line, &capacity, file) > 0)
		if (wanted(line))
			upload_line(upload, line);
	free(line);
	fclose(file);
}

static void upload_end(struct upload *upload, enum agent_listing_kind kind, uint32_t pid)
{
	struct agent_listing listing = { kind, pid };

	upload_flush(upload);
	tell_host(MESSAGE_AGENT_END, &listing, sizeof(listing));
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

static void upload_sections(struct upload *upload, const char *module)
{
	char path[PATH_MAX], address[32], line[2 * NAME_MAX + 64];
	const struct dirent *entry;
	DIR *sections;

	snprintf(path, sizeof(path), "/sys/module/%s/sections", module);
	sections = opendir(path);
	if (!sections)
		return;
	while ((entry = readdir(sections))) {
		FILE *file;

		snprintf(path, sizeof(path), "/sys/module/%s/sections/%s", module, entry->d_name);
		file = entry->d_type == DT_DIR ? NULL : fopen(path, "re");
		if (!file)
			continue;
		if (fscanf(file, "%31s", address) == 1) {
			snprintf(line, sizeof(line), "%s s %s [%s]\n", address, entry->d_name,
				 module);
			upload_line(upload, line);
		}
		fclose(file);
	}
	closedir(sections);
}

static void upload_modules(struct upload *upload)
{
	DIR *modules = opendir("/sys/module");
	const struct dirent *entry;

	while (modules && (entry = readdir(modules)))
		upload_sections(upload, entry->d_name);
	if (modules)
		closedir(modules);
	upload_file(upload, "/proc/kallsyms", is_module_symbol);
	upload_end(upload, AGENT_LISTING_MODULES, 0);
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
	if (!tell_host(MESSAGE_AGENT_TASK, &calibration_task.task, sizeof(calibration_task.task)))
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
	static struct upload upload;
	char path[64];

	if (wants->flags & AGENT_WANT_KALLSYMS) {
		upload_file(&upload, "/proc/kallsyms", is_kernel_symbol);
		upload_end(&upload, AGENT_LISTING_KALLSYMS, 0);
	}
	if (wants->flags & AGENT_WANT_MODULES)
		upload_modules(&upload);
	if (wants->maps_pid) {
		snprintf(path, sizeof(path), "/proc/%u/maps", wants->maps_pid);
		upload_file(&upload, path, is_executable_mapping);
		upload_end(&upload, AGENT_LISTING_MAPS, wants->maps_pid);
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
