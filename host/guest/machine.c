#include "host/guest/machine.h"

#include "base/error.h"

bool machine_disk_fail(const struct machine_disk *disk, const char *folder, bool writing,
		       const char *reason, GError **error)
{
	if (!writing)
		return fail(error, "cannot read --disk '%s': %s\nSee that the file is whole.",
			    disk->path, reason);
	if (disk->keep_changes)
		return fail(error, "cannot write to --disk '%s': %s\nMake room on the host's disk.",
			    disk->path, reason);
	return fail(error,
		    "cannot write the guest's changes to --disk '%s' in '%s': %s\n"
		    "Make room there, or name another folder in TMPDIR.",
		    disk->path, folder, reason);
}
