#include "host/event/names.h"

const char event_models_absence[] =
	"\nThis tprof-vm was built without libpfm4, so it knows no events of a CPU model.";

bool event_models_parse(const char *name, struct perf_event_attr *attr)
{
	return false;
}

void event_models_each(event_name_visitor *visit, void *context)
{
}
