/* The leaves are those that Intel's manual gives for Sapphire Rapids, as KVM passes them on. */
#include "tests/unit/unit.h"
#include "vmm/cpuid.h"

#include <linux/kvm_para.h>

#define XCR0_WITHOUT_AMX 0x2e7
#define TILE_CONFIG (1U << 17)
#define TILE_DATA (1U << 18)
#define AMX_FEATURES 0x3400000 /* BF16, TILE and INT8, in EDX of leaf 7 */
#define AVX_512F (1U << 16)
#define HYPERVISOR (1U << 31)

static struct kvm_cpuid2 *fitted_as(uint32_t xcr0, bool hides_hypervisor)
{
	const struct kvm_cpuid_entry2 leaves[] = {
		{ 0x1, 0, .ecx = 0xf7fa3223 },
		{ 0x7, 0, .ebx = 0xf1bf07ab, .edx = 0xac804410 | AMX_FEATURES },
		{ 0xd, 0, .eax = xcr0, .ebx = 0x2b00, .ecx = 0x2b00 },
		{ 0xd, 2, .eax = 0x100, .ebx = 0x240 },
		{ 0xd, 5, .eax = 0x40, .ebx = 0x440 },
		{ 0xd, 6, .eax = 0x200, .ebx = 0x480 },
		{ 0xd, 7, .eax = 0x400, .ebx = 0x680 },
		{ 0xd, 9, .eax = 0x8, .ebx = 0xa80 },
		{ 0xd, 17, .eax = 0x40, .ebx = 0xac0, .ecx = 2 },
		{ 0xd, 18, .eax = 0x2000, .ebx = 0xb00, .ecx = 6 },
		{ 0x1d, 1, .eax = 0x4002000, .ebx = 0x80040, .ecx = 0x10 },
		{ KVM_CPUID_FEATURES, 0, .eax = 0x1007efb },
	};
	struct kvm_cpuid2 *cpuid = g_malloc0(sizeof(*cpuid) + sizeof(leaves) + 2 * sizeof(*leaves));

	cpuid->nent = G_N_ELEMENTS(leaves);
	memcpy(cpuid->entries, leaves, sizeof(leaves));
	cpuid_fit(cpuid, 0, 1, true, hides_hypervisor);
	return cpuid;
}

static struct kvm_cpuid2 *fitted(uint32_t xcr0)
{
	return fitted_as(xcr0, false);
}

static struct kvm_cpuid_entry2 leaf(const struct kvm_cpuid2 *cpuid, uint32_t function,
				    uint32_t index)
{
	for (uint32_t i = 0; i < cpuid->nent; i++)
		if (cpuid->entries[i].function == function && cpuid->entries[i].index == index)
			return cpuid->entries[i];
	return (struct kvm_cpuid_entry2){ 0 };
}

TEST(half_of_amx_is_taken_away_whole_and_the_rest_stays)
{
	static const uint32_t halves[] = { TILE_CONFIG, 0 };

	for (size_t i = 0; i < G_N_ELEMENTS(halves); i++) {
		g_autofree struct kvm_cpuid2 *cpuid = fitted(XCR0_WITHOUT_AMX | halves[i]);

		assert_int_equal(leaf(cpuid, 0xd, 0).eax, XCR0_WITHOUT_AMX);
		assert_int_equal(leaf(cpuid, 0x7, 0).edx & AMX_FEATURES, 0);
		assert_int_equal(leaf(cpuid, 0xd, 17).eax | leaf(cpuid, 0x1d, 1).eax, 0);
		assert_true(leaf(cpuid, 0x7, 0).ebx & AVX_512F);
		if (halves[i])
			assert_int_equal(leaf(cpuid, 0xd, 0).ecx, 0xa88);
	}
}

TEST(the_whole_of_amx_is_passed_on)
{
	const uint32_t xcr0 = XCR0_WITHOUT_AMX | TILE_CONFIG | TILE_DATA;
	g_autofree struct kvm_cpuid2 *cpuid = fitted(xcr0);

	assert_int_equal(leaf(cpuid, 0xd, 0).eax, xcr0);
	assert_int_equal(leaf(cpuid, 0xd, 0).ecx, 0x2b00);
	assert_int_equal(leaf(cpuid, 0x7, 0).edx & AMX_FEATURES, AMX_FEATURES);
}

/* Linux heeds "nopvspin" only where it could have had the paravirtual lock. */
TEST(a_guest_can_have_the_native_spinlock)
{
	g_autofree struct kvm_cpuid2 *shown = fitted_as(XCR0_WITHOUT_AMX, false);
	g_autofree struct kvm_cpuid2 *hidden = fitted_as(XCR0_WITHOUT_AMX, true);

	assert_true(leaf(shown, KVM_CPUID_FEATURES, 0).eax & 1U << KVM_FEATURE_PV_UNHALT);
	assert_true(leaf(shown, 0x1, 0).ecx & HYPERVISOR);
	assert_int_equal(leaf(hidden, 0x1, 0).ecx, leaf(shown, 0x1, 0).ecx & ~HYPERVISOR);
}

RUN_TESTS(T(half_of_amx_is_taken_away_whole_and_the_rest_stays), T(the_whole_of_amx_is_passed_on),
	  T(a_guest_can_have_the_native_spinlock))
