/*
 * The file of a new recording, and the earlier ones that make way for it. They all stay locked
 * until it is freed, and move back if the run turns out to be of no use.
 */
#pragma once

#include "base/bytes.h"
#include "base/owned.h"

struct recording_file;

/* Touches nothing. @path has passed file_rule.h, or is NULL for a nameless file. */
struct recording_file *recording_file_new(const char *path);

/* A file that was started and never settled is removed, and the earlier ones move back. */
void recording_file_free(struct recording_file *file);
DEFINE_OWNED(recording_file);

/* Returns the descriptor of the empty file, which stays @file's; or -1. */
int recording_file_start(struct recording_file *file, GError **error);

/*
 * Keeps the file. If it is not @useful and displaced an earlier one, that moves back, and this
 * becomes PATH.failed.
 */
void recording_file_settle(struct recording_file *file, bool useful);

/* Names the finished file PATH.TIME. It may then be started again, as a new file. */
bool recording_file_retire(struct recording_file *file, GError **error);

/* The name that it has now, for messages. */
const char *recording_file_name(const struct recording_file *file);

/* A path that opens this very file, whatever has become of its name. */
const char *recording_file_handle(const struct recording_file *file);
