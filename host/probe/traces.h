/*
 * The kernel's tracepoints. The guest's init switches each on and sends its format. All of them
 * then pass through one probed function, perf_tp_event(), with a record.
 */
#pragma once

#include "host/probe/formats.h"
#include "host/probe/rules.h"

/* Has @event listen to the tracepoints of its class, or else to those that its name matches. */
bool traces_add_rules(const struct probe_event *event, struct rules *rules, GError **error);

struct traces {
	const struct rules *rules;
	const struct filter *filter;
	GPtrArray *formats;
	_Atomic(const struct format *) by_id[UINT16_MAX + 1];
	_Atomic(const struct format *) hotplug; /* or NULL */
	atomic_uint hotplugs; /* it grows as a CPU goes offline or online, and drops hits */
};

/* @filter may be NULL. */
struct traces *traces_new(const struct rules *rules, const struct filter *filter);
void traces_free(struct traces *traces);

/* For the session's thread. @message is a name, a NUL and a format. */
bool traces_add_format(struct traces *traces, struct bytes message, GError **error);

/* Adds the fields of the tracepoints of @event to the set @names. */
void traces_list_fields(const struct probe_event *event, GHashTable *names);

/*
 * At a hit of perf_tp_event(): reads the record into @fields, and returns the tracepoint's name.
 * NULL if @event does not listen to it, or it cannot be read.
 */
const char *traces_read(const struct probe_event *event, struct sampler_vcpu *vcpu,
			struct values *fields);

/* For the stack of a hit, which then ends in the function that has the tracepoint. */
extern const struct capture traces_capture;

/* Adds what a reader of the profile should know. */
void traces_add_notes(const struct traces *traces, GPtrArray *notes);
