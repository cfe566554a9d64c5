/* What the host does for modprobe and the agent in the guest. */
#pragma once

#include "host/guest/channel.h"
#include "host/sample/sampler.h"
#include "symbols/image/module_tree.h"

struct services {
	struct module_tree *modules;
	struct sampler *sampler; /* NULL if nothing is sampled */
	GPtrArray *notes;

	char *module_name; /* the last one read, which is asked for a piece at a time */
	GBytes *module;
	GByteArray *listing;
	bool has_kallsyms;
	/* For this many more polls, vCPUs are stopped to find the agent's task, sampled or not. */
	unsigned looks_left;
};

void services_init(struct services *services, struct module_tree *modules, struct sampler *sampler,
		   GPtrArray *notes);
void services_clear(struct services *services);

/* Returns false, and sends nothing, if @request is not for a service. */
bool services_answer(struct services *services, const struct channel *channel,
		     const struct channel_message *request);
