/* The x86 boot image, as Documentation/arch/x86/boot.rst describes it. */
#pragma once

#include <asm/bootparam.h>

#include "base/bytes.h"

struct bzimage {
	struct setup_header header;
	struct bytes kernel;  /* the protected-mode part, which a loader copies to memory */
	struct bytes payload; /* the compressed vmlinux inside it */
	uint32_t unpacked_size;
};

bool bzimage_has_magic(struct bytes file);

/* Refuses an image that is cut off, or that has no 64-bit entry. */
bool bzimage_parse(struct bytes file, struct bzimage *image, GError **error);
