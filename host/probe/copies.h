/* The calls that no probe sees: those of the copies that the compiler has inlined. */
#pragma once

#include "base/info.h"
#include "host/probe/sites.h"

/*
 * Once no vCPU runs: adds to @object which of the functions at @sites have such copies, and which
 * events so lack calls or may lack them. Names the copies in @notes.
 */
void copies_describe(const GPtrArray *sites, const struct rules *rules, json_object *object,
		     GPtrArray *notes);
