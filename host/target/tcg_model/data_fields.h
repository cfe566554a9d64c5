/* The fields of a sample of the model that say what data it was for; see host/profile/data.h. */
#pragma once

#include "host/helpers/plugin/shared.h"
#include "host/sample/data_names.h"
#include "host/sample/sample.h"

/* For a @sample of @count that has been captured at @stop. */
void data_fields_add(struct sample *sample, struct data_names *names, struct sampler_vcpu *vcpu,
		     const struct tcg_stop *stop, enum model_count count);
