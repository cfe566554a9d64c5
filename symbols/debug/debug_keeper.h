/* The thread that puts the debug data of a run's code in the cache, while the run goes on. */
#pragma once

#include "base/cancel.h"
#include "symbols/debug/code.h"

struct debug_keeper;

/*
 * @places are the files and folders that the run was given. They are taken over. The keeper's
 * thread asks @cancel often, and drops what is not yet whole.
 */
struct debug_keeper *debug_keeper_start(char **places, struct cancel cancel);

/* Any thread may call it. It does not wait. */
void debug_keeper_add(struct debug_keeper *keeper, struct code *code);

/* Waits until all is copied or cancelled, and frees @keeper, which may be NULL. */
void debug_keeper_finish(struct debug_keeper *keeper);
