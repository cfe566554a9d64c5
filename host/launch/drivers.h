/* Whether a guest kernel has the drivers that a machine needs, known before it boots. */
#pragma once

#include "symbols/image/kernel.h"
#include "symbols/image/module_tree.h"

enum driver {
	DRIVER_INITRAMFS,
	DRIVER_ELF,
	DRIVER_SERIAL,
	DRIVER_ACPI,
	DRIVER_VIRTIO_PCI,
	DRIVER_VIRTIO_CONSOLE,
	DRIVER_VIRTIO_RNG,
	DRIVER_VIRTIO_BLK,
	DRIVER_VIRTIO_FS,
	DRIVER_VIRTIO_NET,
	DRIVER_OVERLAY,
	DRIVER_EXT4,
};

bool driver_is_built_in(const struct kernel *kernel, enum driver driver);

/*
 * Appends to @modules what must be loaded for @driver, from @tree, which is NULL if no module can
 * be loaded. The error names the CONFIG option, and what @user needs it.
 */
bool driver_provide(const struct kernel *kernel, struct module_tree *tree, enum driver driver,
		    const char *user, GPtrArray *modules, GError **error);
