/* The layouts of tracepoints' records, as the guest's tracefs gives them, and the values in one. */
#pragma once

#include "host/sample/sampler.h"

struct format {
	char *name; /* SUBSYSTEM:NAME */
	uint16_t id;
	uint32_t events; /* that listen to it */
	size_t count;
	struct format_field {
		char *name;
		size_t offset, size;
		unsigned long flags; /* enum tep_format_flags */
		enum string_use string;
	} fields[];
};

/*
 * @text is that of the file "format", up to its last line, which says how to print. A buffer that
 * @filter, which may be NULL, compares with text is taken for a string.
 */
struct format *format_parse(const char *name, const char *text, const struct filter *filter,
			    GError **error);
void format_free(struct format *format);

/* Adds the fields of the record that @vcpu is passing to perf_tp_event(). False if unreadable. */
bool format_read(const struct format *format, struct sampler_vcpu *vcpu, struct values *out);
