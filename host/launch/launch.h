/* From what the user asked for to a machine that a target can boot. */
#pragma once

#include "host/guest/machine.h"
#include "host/launch/initramfs.h"
#include "host/launch/network.h"
#include "host/launch/qcow2.h"
#include "symbols/image/locate.h"
#include "symbols/image/module_tree.h"

/* Each list ends in NULL, or is NULL. */
struct launch_options {
	char **command;
	bool terminal; /* run it on a pseudo-terminal */
	bool agent;
	enum machine_clock clock; /* these four are as in struct machine */
	bool repeatable;
	bool quick_start;
	unsigned layout;
	unsigned cpus;
	char *cpu_model;      /* or NULL */
	uint64_t memory_size; /* 0 to choose one */
	char **append;
	bool verbose_console;
	char *initrd;
	char **disks;
	struct image_options images;
	bool keep_disk_changes;
	struct network_options network;
	char **copies;
	char **shares;
	bool host_root;
	char **modules;
	const GPtrArray *tracepoints; /* for init to switch on, or NULL */
};

enum launch_kind {
	LAUNCH_COMMAND,
	LAUNCH_BOOT,	   /* up to the built-in init */
	LAUNCH_ROOT_DISK,  /* through the built-in init to the disk's own */
	LAUNCH_OWN_INITRD, /* without the built-in init */
};

struct launch {
	enum launch_kind kind;
	struct machine machine;
	int lines[LINE_COUNT]; /* our ends of the machine's */
	struct module_tree *modules;
	GPtrArray *debug_places; /* where a report may find the files of modules */

	struct initramfs *initramfs;
	GByteArray *job;
	GPtrArray *shared_directories;
	bool host_root;
	GArray *daemons; /* of struct daemon */
};

struct launch *launch_prepare(const struct launch_options *options, const struct kernel *kernel,
			      const struct kernel_files *files, GError **error);
void launch_free(struct launch *launch);
DEFINE_OWNED(launch);

/* Of all its disks. An image that cannot be used is left for launch_prepare() to refuse. */
char **launch_backing_files(const struct launch_options *options);

/* Fails, with its last words, if a daemon has ended. */
bool launch_check_daemons(const struct launch *launch, GError **error);

/* For a file_resolver. */
GBytes *launch_read_file(void *launch, const char *guest_path, char **host_path);
GPtrArray *launch_files_of_size(void *launch, uint64_t size);
