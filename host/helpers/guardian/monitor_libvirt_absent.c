#include "base/error.h"
#include "host/helpers/guardian/monitor.h"

struct monitor *monitor_open_libvirt(const char *uri, const char *domain, GError **error)
{
	return fail_null(error, "this tprof-vm was built without libvirt\n"
				"Use --attach qmp:PATH, or build it with -Dlibvirt=enabled.");
}
