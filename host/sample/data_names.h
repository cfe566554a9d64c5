/* Names for addresses of data: where each lies, and with evidence its type and member. */
#pragma once

#include "base/value.h"
#include "host/sample/data_objects.h"
#include "symbols/linux/data_place.h"

struct data_name {
	uint64_t gva;
	struct data_place place;
	struct data_object object; /* a struct that holds @gva; its type may be none */
};

struct data_names;

/* As data_objects_new(), for the kernel of @sampler. One thread may use it at a time. */
struct data_names *data_names_new(const struct sampler *sampler);
void data_names_free(struct data_names *names);

void data_names_find(struct data_names *names, const struct data_witness *witness, uint64_t gva,
		     struct data_name *name);

/* The same for an address near that of @beside, which the stack says nothing of. */
void data_names_find_beside(struct data_names *names, struct sampler_vcpu *vcpu, uint64_t gva,
			    const struct data_name *beside, struct data_name *name);

/* As "file.f_count", for an access of @size bytes; or NULL. */
char *data_name_member(const struct data_name *name, uint64_t size);

/* What the three fields of one address are called. */
struct data_fields {
	const char *address, *member, *offset;
};

/* Adds the address with its place. With a member, also that and its offset in the type. */
void data_name_add_fields(const struct data_name *name, uint64_t size,
			  const struct data_fields *called, struct values *fields);
