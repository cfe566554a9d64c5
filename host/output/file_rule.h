/*
 * The rule for every file that a command writes, as docs/files.md states it. A command lists what
 * it reads and then what it writes, before it boots a guest or touches a file.
 */
#pragma once

#include "base/bytes.h"
#include "base/owned.h"

/*
 * The suffixes of the files beside a recording: the previous recording, the one before that (only
 * while a run lasts), and the recording of a failed run.
 */
#define FILES_OLD ".old"
#define FILES_OLDER ".older"
#define FILES_FAILED ".failed"

enum file_use {
	FILE_READ,   /* of a folder, the programs and modules in it */
	FILE_COPIED, /* of a folder, all that is in it */
	FILE_WRITTEN,
	FILE_CHANGED, /* in place, as a disk is */
	FILE_RECORDED,
};

struct file_rule;

struct file_rule *file_rule_new(void);
void file_rule_free(struct file_rule *files);
DEFINE_OWNED(file_rule);

/* Messages name a file by its @role, such as "--kernel". A @path or @paths of NULL is none. */
void file_rule_add_input(struct file_rule *files, enum file_use use, const char *role,
			 const char *path);
void file_rule_add_inputs(struct file_rule *files, enum file_use use, const char *role,
			  char *const *paths);
bool file_rule_add_output(struct file_rule *files, enum file_use use, const char *role,
			  const char *path, GError **error);

/* The same check, without adding the output to the list. */
bool file_rule_check_output(const struct file_rule *files, enum file_use use, const char *role,
			    const char *path, GError **error);

/* Where the links of @path lead, even if no file is there yet. NULL, with errno, if nowhere. */
char *file_resolve(const char *path);

/* The descriptor that @path stands for, as "-", /dev/stdout and /dev/fd/3 do; or -1. */
int file_descriptor(const char *path);

bool file_is_same(const char *a, const char *b);
bool file_is_below(const char *path, const char *folder); /* or is it; both have no links */
bool file_is_recording(const char *path);

/* Whether @path is the job summary of GitHub Actions, to which every step adds. */
bool file_is_appended(const char *path);

/* Keeps other runs from the file until @fd is closed. Fails if one of them has it. */
bool file_lock(int fd, const char *path, GError **error);

/* Gives a run that is ending a minute to let go of @path, which need not exist. */
bool file_wait_until_unlocked(const char *path, GError **error);
