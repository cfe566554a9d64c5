/* Making a machine on hosts that the tests have not, against a KVM that is made up here. */
#include "tests/unit/unit.h"
#include "vmm/vm.h"

#include <errno.h>
#include <fcntl.h>
#include <linux/kvm.h>
#include <sys/mman.h>

#define LEAF_CACHES 4
#define LEAF_PMU 0xa
#define MSR_MICROCODE 0x8b
#define HOST_MICROCODE 0xf400000000
#define CPUS 3

static struct fake_kvm {
	bool counts_guests; /* a perf event does, and the PMU is mediated */
	int vcpu_errno;
	bool has_pmu;
	bool pit_reinjects;
	unsigned questions;
	unsigned vcpus;
	uint32_t cache_sets[CPUS];
	uint64_t microcode[CPUS];
} kvm;

int fake_open(const char *path, int flags, ...) __asm__("__wrap_open64");
int fake_ioctl(int fd, unsigned long request, void *argument) __asm__("__wrap_ioctl");

static int new_fd(void)
{
	return memfd_create("kvm", MFD_CLOEXEC);
}

int fake_open(const char *path, int flags, ...)
{
	return strcmp(path, "/dev/kvm") == 0 ? new_fd() : openat(AT_FDCWD, path, flags & ~O_CREAT);
}

/* Each question comes from another kind of core. */
static int report_cpuid(struct kvm_cpuid2 *cpuid)
{
	cpuid->nent = 2;
	cpuid->entries[0] = (struct kvm_cpuid_entry2){ LEAF_CACHES, .ecx = ++kvm.questions };
	cpuid->entries[1] = (struct kvm_cpuid_entry2){ LEAF_PMU, .eax = 2 };
	return 0;
}

static int create_vcpu(void)
{
	int fd;

	errno = kvm.counts_guests && kvm.has_pmu ? EBUSY : kvm.vcpu_errno;
	if (errno)
		return -1;
	fd = new_fd();
	assert_int_equal(ftruncate(fd, sizeof(struct kvm_run)), 0);
	kvm.vcpus++;
	return fd;
}

static int access_msr(unsigned long request, struct kvm_msr_entry *msr)
{
	if (msr->index == MSR_MICROCODE && request == KVM_GET_MSRS)
		msr->data = HOST_MICROCODE;
	else if (msr->index == MSR_MICROCODE)
		kvm.microcode[kvm.vcpus - 1] = msr->data;
	return 1;
}

int fake_ioctl(int fd, unsigned long request, void *argument)
{
	const struct kvm_enable_cap *cap = argument;

	switch (request) {
	case KVM_CHECK_EXTENSION:
		return 1;
	case KVM_CREATE_VM:
		kvm.has_pmu = true;
		return new_fd();
	case KVM_CREATE_PIT2:
		kvm.pit_reinjects = true;
		return 0;
	case KVM_REINJECT_CONTROL:
		kvm.pit_reinjects = ((const struct kvm_reinject_control *)argument)->pit_reinject;
		return 0;
	case KVM_ENABLE_CAP:
		if (cap->cap == KVM_CAP_PMU_CAPABILITY && !kvm.vcpus)
			kvm.has_pmu = !(cap->args[0] & KVM_PMU_CAP_DISABLE);
		return 0;
	case KVM_GET_SUPPORTED_CPUID:
		return report_cpuid(argument);
	case KVM_GET_VCPU_MMAP_SIZE:
		return sizeof(struct kvm_run);
	case KVM_CREATE_VCPU:
		return create_vcpu();
	case KVM_SET_CPUID2:
		kvm.cache_sets[kvm.vcpus - 1] =
			((const struct kvm_cpuid2 *)argument)->entries[0].ecx;
		return 0;
	case KVM_GET_MSRS:
	case KVM_SET_MSRS:
		return access_msr(request, ((struct kvm_msrs *)argument)->entries);
	default:
		return 0;
	}
}

static struct vm *make_on(struct fake_kvm host, GError **error)
{
	kvm = host;
	return vm_new(&(struct vm_shape){ .cpus = CPUS, .memory_size = 2 * MIB }, error);
}

TEST(on_a_hybrid_cpu_all_vcpus_have_the_same_caches)
{
	OWNED(vm) vm = make_on((struct fake_kvm){ 0 }, NULL);

	assert_non_null(vm);
	for (unsigned i = 0; i < CPUS; i++)
		assert_int_equal(kvm.cache_sets[i], 1);
}

TEST(each_vcpu_has_the_microcode_of_the_host)
{
	OWNED(vm) vm = make_on((struct fake_kvm){ 0 }, NULL);

	assert_non_null(vm);
	for (unsigned i = 0; i < CPUS; i++)
		assert_int_equal(kvm.microcode[i], HOST_MICROCODE);
}

TEST(the_pit_does_not_turn_avic_off)
{
	OWNED(vm) vm = make_on((struct fake_kvm){ 0 }, NULL);

	assert_non_null(vm);
	assert_false(kvm.pit_reinjects);
}

TEST(a_machine_does_without_its_pmu_only_while_the_host_counts_guests)
{
	for (int busy = 0; busy < 2; busy++) {
		OWNED(vm) vm = make_on((struct fake_kvm){ .counts_guests = busy }, NULL);

		assert_non_null(vm);
		assert_int_equal(kvm.vcpus, CPUS);
		assert_int_equal(kvm.has_pmu, !busy);
		assert_int_equal(vm->has_pmu, !busy);
		assert_int_equal(vm->pmu_was_busy, busy);
	}
}

TEST(fewer_cpus_are_no_advice_if_the_first_fails)
{
	g_autoptr(GError) error = NULL;

	assert_null(make_on((struct fake_kvm){ .vcpu_errno = ENOMEM }, &error));
	assert_contains(error->message, "vCPU 0");
	assert_null(strstr(error->message, "--cpus"));
}

RUN_TESTS(T(each_vcpu_has_the_microcode_of_the_host),
	  T(on_a_hybrid_cpu_all_vcpus_have_the_same_caches), T(the_pit_does_not_turn_avic_off),
	  T(a_machine_does_without_its_pmu_only_while_the_host_counts_guests),
	  T(fewer_cpus_are_no_advice_if_the_first_fails))
