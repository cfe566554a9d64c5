/* The layouts of tracepoints' records, as the guest's tracefs gives them, and the values in one. */
#pragma once

#include "host/sample/sampler.h"

struct format {
	char *name; /* SUBSYSTEM:NAME */
	uint16_t id;
	uint32_t events; /* that listen to it */
	GArray *fields;
};

/* @text is that of the file "format", up to its last line, which says how to print. */
struct format *format_parse(const char *name, const char *text, GError **error);
void format_free(struct format *format);

/* Takes the buffers that @filter, which may be NULL, compares with text for strings. */
void format_read_buffers_for(struct format *format, const struct filter *filter);

/* Adds the names of its fields to the set @names, which owns its strings. */
void format_list_fields(const struct format *format, GHashTable *names);

/* Adds the fields of the record that @vcpu is passing to perf_tp_event(). False if unreadable. */
bool format_read(const struct format *format, struct sampler_vcpu *vcpu, struct values *out);

/* Writes "symbol+0xOFFSET" to @name, or nothing if @gva is in no function or variable. */
void format_name_address(struct sampler_vcpu *vcpu, uint64_t gva, char *name, size_t size);
