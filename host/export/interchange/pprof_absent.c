#include "base/error.h"
#include "host/export/export.h"

bool export_pprof(const struct export_job *job, GError **error)
{
	return fail(error, "this tprof-vm was built without protobuf-c\n"
			   "Use another format, or build it with -Dpprof=enabled.");
}
