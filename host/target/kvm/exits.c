#include "host/target/kvm/exits.h"

#include <sys/ioctl.h>

#include "host/guest/target.h"

#define MAX_STATS_SIZE (64 * KIB)

void kvm_exit_describe(const struct vcpu *vcpu, char *out, size_t size)
{
	const struct kvm_run *run = vcpu->run;

	if (run->exit_reason == KVM_EXIT_IO)
		g_snprintf(out, size, "io %s 0x%x",
			   run->io.direction == KVM_EXIT_IO_OUT ? "write" : "read", run->io.port);
	else if (run->exit_reason == KVM_EXIT_MMIO)
		g_snprintf(out, size, "mmio %s 0x%llx", run->mmio.is_write ? "write" : "read",
			   run->mmio.phys_addr);
	else
		g_snprintf(out, size, "reason %u", run->exit_reason);
}

bool kvm_exits_add(const struct vcpu *vcpu, json_object *totals, int sign)
{
	OWNED_FD fd = ioctl(vcpu->fd, KVM_GET_STATS_FD, 0);
	g_autofree uint8_t *buffer = g_malloc(MAX_STATS_SIZE);
	ssize_t size = fd < 0 ? -1 : pread(fd, buffer, MAX_STATS_SIZE, 0);
	struct kvm_stats_header header;
	struct kvm_stats_desc entry;
	size_t stride;

	if (size < (ssize_t)sizeof(header))
		return false;
	memcpy(&header, buffer, sizeof(header));
	stride = sizeof(entry) + header.name_size;
	for (size_t i = 0; i < header.num_desc; i++) {
		const struct bytes file = { buffer, (size_t)size };
		struct cursor cursor = { .bytes = bytes_slice(file, header.desc_offset + i * stride,
							      stride) };
		struct bytes fixed = cursor_bytes(&cursor, sizeof(entry));
		const char *name = cursor_string(&cursor);
		int64_t total;

		if (cursor.failed || !target_is_exit_counter(name))
			continue;
		memcpy(&entry, fixed.data, sizeof(entry));
		total = json_object_get_int64(json_object_object_get(totals, name));
		total += sign *
			 (int64_t)bytes_uint(file, (uint64_t)header.data_offset + entry.offset, 8);
		json_object_object_add(totals, name, json_object_new_int64(total));
	}
	return true;
}
