/* The thread that puts the debug data of a run's code in the cache, while the run goes on. */
#pragma once

#include "symbols/code.h"

struct debug_keeper;

/* @places are the files and folders that the run was given. They are taken over. */
struct debug_keeper *debug_keeper_start(char **places);

/* Any thread may call it. It does not wait. */
void debug_keeper_add(struct debug_keeper *keeper, struct code *code);

/* Waits until all is copied, and frees @keeper, which may be NULL. */
void debug_keeper_finish(struct debug_keeper *keeper);
