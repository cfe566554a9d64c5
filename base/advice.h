/* How to install what is missing, in the words of the host's own package manager. */
#pragma once

enum package {
	PACKAGE_QEMU,
	PACKAGE_QEMU_TOOLS,
	PACKAGE_BUSYBOX,
	PACKAGE_VIRTIOFSD,
	PACKAGE_SLIRP,
	PACKAGE_COUNT,
};

/* A whole sentence, which says how to install the package. */
const char *advice_install(enum package package);
