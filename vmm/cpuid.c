#include "vmm/cpuid.h"

#include <stdint.h>
#include <sys/ioctl.h>

#include <glib.h>

#include "vmm/vm.h"
#include "vmm/xsave.h"

#define MAX_ENTRIES 256
#define TABLE_BYTES (sizeof(struct kvm_cpuid2) + MAX_ENTRIES * sizeof(struct kvm_cpuid_entry2))

#define LEAF_FEATURES 0x1
#define ECX_TSC_DEADLINE (1U << 24)
#define ECX_HYPERVISOR (1U << 31)
#define EDX_MULTI_CORE (1U << 28)
#define LEAF_INTEL_CACHES 0x4
#define LEAF_MORE_FEATURES 0x7
#define ECX_LA57 (1U << 16)
#define LEAF_INTEL_PMU 0xa
#define LEAF_TOPOLOGY 0xb
#define LEAF_TOPOLOGY_V2 0x1f
#define LEAF_AMD_FEATURES 0x80000001
#define ECX_AMD_CORE_COUNTERS (1U << 23)
#define LEAF_AMD_SIZES 0x80000008
#define LEAF_AMD_CACHES 0x8000001d
#define LEAF_AMD_TOPOLOGY 0x8000001e

struct topology {
	uint32_t index;
	uint32_t count;
	uint32_t core_bits;
};

struct kvm_cpuid2 *cpuid_supported(int kvm_fd)
{
	g_autofree struct kvm_cpuid2 *cpuid = g_malloc0(TABLE_BYTES);

	cpuid->nent = MAX_ENTRIES - 2;
	return ioctl(kvm_fd, KVM_GET_SUPPORTED_CPUID, cpuid) == 0 ? g_steal_pointer(&cpuid) : NULL;
}

/* Only the last level of cache is shared. */
static uint32_t describe_cache(uint32_t eax, uint32_t sharers)
{
	uint32_t level = (eax >> 5) & 7;

	return (eax & 0x3fff) | (level == 3 ? sharers - 1 : 0) << 14;
}

static void describe_topology(struct kvm_cpuid_entry2 *entry, const struct topology *topology)
{
	uint32_t ids = 1U << topology->core_bits;

	switch (entry->function) {
	case LEAF_FEATURES:
		entry->ebx = (entry->ebx & 0xffff) | MIN(ids, 0xff) << 16 | topology->index << 24;
		entry->edx |= EDX_MULTI_CORE;
		break;
	case LEAF_INTEL_CACHES:
		if (entry->eax)
			entry->eax = describe_cache(entry->eax, ids) | (MIN(ids, 64) - 1) << 26;
		break;
	case LEAF_AMD_CACHES:
		entry->eax = describe_cache(entry->eax, topology->count);
		break;
	case LEAF_AMD_SIZES:
		entry->ecx = topology->core_bits << 12 | (topology->count - 1);
		break;
	case LEAF_AMD_TOPOLOGY:
		entry->eax = entry->ebx = topology->index;
		entry->ecx = 0;
		break;
	default:
		break;
	}
}

/* Level 0 is the threads of a core, and level 1 the cores of the package. */
static struct kvm_cpuid_entry2 topology_level(const struct topology *topology, uint32_t level)
{
	return (struct kvm_cpuid_entry2){
		.function = LEAF_TOPOLOGY,
		.index = level,
		.flags = KVM_CPUID_FLAG_SIGNIFCANT_INDEX,
		.eax = level ? topology->core_bits : 0,
		.ebx = level ? topology->count : 1,
		.ecx = (level + 1) << 8 | level,
		.edx = topology->index,
	};
}

void cpuid_fit(struct kvm_cpuid2 *cpuid, unsigned index, unsigned count, bool tsc_deadline,
	       bool hides_hypervisor)
{
	struct topology topology = { index, count, count > 1 ? g_bit_storage(count - 1) : 0 };
	uint32_t kept = 0;

	xsave_fit(cpuid);
	for (uint32_t i = 0; i < cpuid->nent; i++) {
		struct kvm_cpuid_entry2 entry = cpuid->entries[i];

		if (entry.function == LEAF_TOPOLOGY || entry.function == LEAF_TOPOLOGY_V2)
			continue;
		describe_topology(&entry, &topology);
		if (entry.function == LEAF_FEATURES)
			entry.ecx = (entry.ecx & ~ECX_HYPERVISOR) |
				    (hides_hypervisor ? 0 : ECX_HYPERVISOR) |
				    (tsc_deadline ? ECX_TSC_DEADLINE : 0);
		cpuid->entries[kept++] = entry;
	}
	cpuid->entries[kept++] = topology_level(&topology, 0);
	cpuid->entries[kept++] = topology_level(&topology, 1);
	cpuid->nent = kept;
}

bool cpuid_set(const struct vm *vm, int vcpu_fd, unsigned index, unsigned count)
{
	g_autofree struct kvm_cpuid2 *cpuid = g_memdup2(vm->cpuid, TABLE_BYTES);

	cpuid_fit(cpuid, index, count,
		  ioctl(vm->kvm_fd, KVM_CHECK_EXTENSION, KVM_CAP_TSC_DEADLINE_TIMER) > 0,
		  vm->hides_hypervisor);
	return ioctl(vcpu_fd, KVM_SET_CPUID2, cpuid) == 0;
}

bool cpuid_has_pmu(const struct kvm_cpuid2 *cpuid)
{
	for (uint32_t i = 0; i < cpuid->nent; i++) {
		const struct kvm_cpuid_entry2 *entry = &cpuid->entries[i];

		if ((entry->function == LEAF_INTEL_PMU && (entry->eax & 0xff)) ||
		    (entry->function == LEAF_AMD_FEATURES && (entry->ecx & ECX_AMD_CORE_COUNTERS)))
			return true;
	}
	return false;
}

bool cpuid_has_five_levels(const struct kvm_cpuid2 *cpuid)
{
	for (uint32_t i = 0; i < cpuid->nent; i++)
		if (cpuid->entries[i].function == LEAF_MORE_FEATURES && !cpuid->entries[i].index)
			return cpuid->entries[i].ecx & ECX_LA57;
	return false;
}
