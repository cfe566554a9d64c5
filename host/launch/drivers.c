#include "host/launch/drivers.h"

#include "base/error.h"

/*
 * Each function is global or has its address taken, so it is never inlined away. An initcall would
 * not do: Clang's LTO takes the address of a stub, and inlines it there.
 */
static const struct {
	const char *config;
	const char *function;
	const char *module;
} drivers[] = {
	[DRIVER_INITRAMFS] = { "CONFIG_BLK_DEV_INITRD", "free_initrd_mem", NULL },
	[DRIVER_ELF] = { "CONFIG_BINFMT_ELF", "load_elf_binary", NULL },
	[DRIVER_SERIAL] = { "CONFIG_SERIAL_8250", "serial8250_register_8250_port", NULL },
	[DRIVER_ACPI] = { "CONFIG_ACPI", "acpi_boot_init", NULL },
	[DRIVER_VIRTIO_PCI] = { "CONFIG_VIRTIO_PCI", "virtio_pci_probe", "virtio_pci" },
	[DRIVER_VIRTIO_CONSOLE] = { "CONFIG_VIRTIO_CONSOLE", "virtcons_probe", "virtio_console" },
	[DRIVER_VIRTIO_RNG] = { "CONFIG_HW_RANDOM_VIRTIO", "virtrng_probe", "virtio_rng" },
	[DRIVER_VIRTIO_BLK] = { "CONFIG_VIRTIO_BLK", "virtblk_probe", "virtio_blk" },
	[DRIVER_VIRTIO_FS] = { "CONFIG_VIRTIO_FS", "virtio_fs_probe", "virtiofs" },
	[DRIVER_VIRTIO_NET] = { "CONFIG_VIRTIO_NET", "virtnet_probe", "virtio_net" },
	[DRIVER_OVERLAY] = { "CONFIG_OVERLAY_FS", "ovl_lookup", "overlay" },
	[DRIVER_EXT4] = { "CONFIG_EXT4_FS", "ext4_lookup", "ext4" },
};

bool driver_is_built_in(const struct kernel *kernel, enum driver driver)
{
	return symtab_find(kernel->symtab, drivers[driver].function);
}

bool driver_provide(const struct kernel *kernel, struct module_tree *tree, enum driver driver,
		    const char *user, GPtrArray *modules, GError **error)
{
	const char *module = drivers[driver].module;

	if (driver_is_built_in(kernel, driver))
		return true;
	if (module && tree && module_tree_path(tree, module))
		return module_tree_resolve(tree, module, modules, error);
	/* Until the agent supplies the symbols, there is no telling. */
	if (!kernel->symtab->functions->len)
		return true;
	if (!module)
		return fail(error, "%s needs %s, which this kernel lacks\nBuild it with %s=y.",
			    user, drivers[driver].config, drivers[driver].config);
	return fail(error,
		    "%s needs %s: it is not built into this kernel, and no module %s.ko was found\n"
		    "Name the kernel's modules with --modules, or build it with %s=y.",
		    user, drivers[driver].config, module, drivers[driver].config);
}
