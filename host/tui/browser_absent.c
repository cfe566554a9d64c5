#include "base/error.h"
#include "host/tui/browser.h"

bool browser_prepare(GError **error)
{
	return fail(error, "this tprof-vm was built without ncurses\n"
			   "Use 'top --batch' or a plain report, or build it with -Dtui=enabled.");
}

bool browser_run(struct picture *picture, const struct live *live, GError **error)
{
	return browser_prepare(error);
}
