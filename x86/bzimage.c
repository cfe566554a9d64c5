#include "x86/bzimage.h"

#include "base/error.h"

#define HEADER_OFFSET offsetof(struct boot_params, hdr)
#define SECTOR_SIZE ((uint64_t)512)

/* The first protocol that says whether the kernel is 64-bit (Linux 3.8). */
#define OLDEST_PROTOCOL 0x020c

bool bzimage_has_magic(struct bytes file)
{
	return bytes_match(file, HEADER_OFFSET + offsetof(struct setup_header, header), "HdrS", 4);
}

bool bzimage_parse(struct bytes file, struct bzimage *image, GError **error)
{
	struct bytes header = bytes_slice(file, HEADER_OFFSET, sizeof(image->header));
	uint64_t start, size;

	if (!header.data)
		return fail(error, "it is cut off inside its header\nCopy or build it again.");
	memcpy(&image->header, header.data, header.size);
	if (image->header.version < OLDEST_PROTOCOL)
		return fail(error, "its boot protocol %u.%02u is too old\nUse Linux 4.14 or later.",
			    image->header.version >> 8, image->header.version & 0xffU);
	if (!(image->header.xloadflags & XLF_KERNEL_64))
		return fail(error, "it is a 32-bit kernel\nUse one built for x86-64.");

	start = ((image->header.setup_sects ?: 4) + 1) * SECTOR_SIZE;
	size = (uint64_t)image->header.syssize * 16;
	/* The size is rounded up to 16 bytes; the file need not be. */
	if (file.size + 15 < start + size || file.size < start)
		return fail(error,
			    "it is cut off: it has %zu of %zu bytes\nCopy or build it again.",
			    file.size, (size_t)(start + size));
	image->kernel = bytes_slice(file, start, MIN(size, file.size - start));
	image->payload = bytes_slice(image->kernel, image->header.payload_offset,
				     image->header.payload_length);
	if (image->payload.size < 8)
		return fail(error, "its header points outside the file\nCopy or build it again.");

	/* The payload ends with its unpacked size. Linux appends it; gzip has it there anyway. */
	image->unpacked_size = (uint32_t)bytes_uint(image->payload, image->payload.size - 4, 4);
	if (!bytes_match(image->payload, 0, "\x1f\x8b", 2))
		image->payload.size -= 4;
	return true;
}
