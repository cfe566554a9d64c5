#include "host/export/export.h"
#include "x86/error.h"

bool export_perf_script(const struct export_job *job, GError **error)
{
	return fail(error, "this format is not written yet");
}
