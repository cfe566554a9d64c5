/*
 * The perf events that keep tracepoints switched on, one for each tracepoint and CPU. The kernel
 * drops those of a CPU that goes offline, so they are opened again when it comes back.
 */
#pragma once

#include <stdbool.h>

/*
 * Both take a tracepoint's id, and set errno if they fail. The second is for the tracepoint of CPU
 * hotplug, whose hits wake listeners_keep().
 */
bool listeners_add(unsigned long id);
bool listeners_add_hotplug(unsigned long id);

_Noreturn void listeners_keep(void);
