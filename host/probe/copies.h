/* The calls that no probe sees: those of the copies that the compiler has inlined. */
#pragma once

#include "host/probe/sites.h"
#include "host/profile/facts.h"

/*
 * Once no vCPU runs: adds to @facts which of the functions at @sites have such copies, and which
 * events so lack calls or may lack them. Names the copies in @notes.
 */
void copies_describe(const GPtrArray *sites, const struct rules *rules, struct run_facts *facts,
		     GPtrArray *notes);
