#include "vmm/pmu.h"

#include <linux/kvm.h>
#include <sys/ioctl.h>

#include <glib.h>

bool pmu_is_mediated(void)
{
	static const char *const paths[] = { "/sys/module/kvm_intel/parameters/enable_mediated_pmu",
					     "/sys/module/kvm_amd/parameters/enable_mediated_pmu" };

	for (size_t i = 0; i < G_N_ELEMENTS(paths); i++) {
		g_autofree char *text = NULL;

		if (g_file_get_contents(paths[i], &text, NULL, NULL) && *text == 'Y')
			return true;
	}
	return false;
}

bool pmu_take_away(int vm_fd)
{
	struct kvm_enable_cap off = { .cap = KVM_CAP_PMU_CAPABILITY,
				      .args = { KVM_PMU_CAP_DISABLE } };

	return ioctl(vm_fd, KVM_ENABLE_CAP, &off) == 0;
}
