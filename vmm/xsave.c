/* Components and leaves are those of Intel's manual, volume 1, chapter 13. */
#include "vmm/xsave.h"

#include <asm/prctl.h>
#include <stdbool.h>
#include <stdint.h>
#include <sys/syscall.h>
#include <unistd.h>

#include <glib.h>

#define LEAF_FEATURES 0x7
#define LEAF_XSAVE 0xd
#define LEAF_TILES 0x1d
#define LEAF_TILE_MULTIPLY 0x1e

#define FIRST_EXTENDED_COMPONENT 2
#define LEGACY_AREA_SIZE 576 /* with the header */
#define COMPONENT_TILE_DATA 18
#define AVX (1U << 2)
#define MPX (3U << 3)
#define AVX_512 (7U << 5)
#define AMX (3U << 17)

/*
 * XSETBV takes all of a set or none. Hosts from Linux 5.17 to 6.3 report half of AMX to a process
 * that may not use it, and Linux dies of that as it boots. Later ones still report its features.
 */
static const struct set {
	uint32_t components;
	uint32_t needs;
	struct {
		uint32_t eax, ebx, ecx, edx;
	} features[2]; /* in the first two parts of LEAF_FEATURES */
} sets[] = {
	{ MPX, 0, { { .ebx = 1U << 14 } } },
	{ AVX_512,
	  AVX,
	  { { .ebx = 0xdc230000, .ecx = 0x5842, .edx = 0x80010c },
	    { .eax = 1U << 5, .edx = 1U << 19 } } },
	{ AMX, 0, { { .edx = 0x3400000 }, { .eax = 1U << 21, .edx = 1U << 8 } } },
};

void xsave_request_components(void)
{
	/* A host without AMX refuses, and xsave_fit() then finds nothing of it, or a half. */
	syscall(SYS_arch_prctl, ARCH_REQ_XCOMP_GUEST_PERM, COMPONENT_TILE_DATA);
}

static bool describes(const struct kvm_cpuid_entry2 *entry, uint32_t components)
{
	if (entry->function == LEAF_TILES || entry->function == LEAF_TILE_MULTIPLY)
		return components & AMX;
	return entry->function == LEAF_XSAVE && entry->index >= FIRST_EXTENDED_COMPONENT &&
	       entry->index < 32 && (components >> entry->index & 1);
}

static void hide(struct kvm_cpuid2 *cpuid, const struct set *set)
{
	for (uint32_t i = 0; i < cpuid->nent; i++) {
		struct kvm_cpuid_entry2 *entry = &cpuid->entries[i];

		if (describes(entry, set->components))
			entry->eax = entry->ebx = entry->ecx = entry->edx = 0;
		if (entry->function != LEAF_FEATURES || entry->index >= G_N_ELEMENTS(set->features))
			continue;
		entry->eax &= ~set->features[entry->index].eax;
		entry->ebx &= ~set->features[entry->index].ebx;
		entry->ecx &= ~set->features[entry->index].ecx;
		entry->edx &= ~set->features[entry->index].edx;
	}
}

/* A component's leaf has its size and its offset. */
static uint32_t area_size(const struct kvm_cpuid2 *cpuid, uint32_t components)
{
	uint32_t size = LEGACY_AREA_SIZE;

	for (uint32_t i = 0; i < cpuid->nent; i++) {
		const struct kvm_cpuid_entry2 *entry = &cpuid->entries[i];

		if (entry->function == LEAF_XSAVE && describes(entry, components))
			size = MAX(size, entry->ebx + entry->eax);
	}
	return size;
}

static void fit_summary(struct kvm_cpuid2 *cpuid, struct kvm_cpuid_entry2 *summary)
{
	const uint32_t reported = summary->eax;

	for (const struct set *set = sets; set < sets + G_N_ELEMENTS(sets); set++) {
		if (~reported & (set->components | set->needs)) {
			summary->eax &= ~set->components;
			hide(cpuid, set);
		}
	}
	if (summary->eax != reported)
		summary->ebx = summary->ecx = area_size(cpuid, summary->eax);
}

void xsave_fit(struct kvm_cpuid2 *cpuid)
{
	for (uint32_t i = 0; i < cpuid->nent; i++)
		if (cpuid->entries[i].function == LEAF_XSAVE && cpuid->entries[i].index == 0)
			fit_summary(cpuid, &cpuid->entries[i]);
}
