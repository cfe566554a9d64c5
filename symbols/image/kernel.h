/* What is known about a kernel before it runs. Every address here is a link-time one. */
#pragma once

#include "base/elf_file.h"
#include "symbols/image/symtab.h"
#include "x86/orc.h"

#define KERNEL_MAX_UNPACKED_SIZE GIB
#define KERNEL_TEXT_SAMPLE_SIZE MIB /* enough to tell how it was compiled */
#define KERNEL_BANNER_PREFIX "Linux version "

struct kernel {
	char *path;
	GBytes *file;
	char *release;
	char *build_id; /* in hexadecimal; empty if it has none */

	uint64_t start; /* _text */
	uint64_t end;	/* _end */
	uint64_t stext;
	uint64_t data_address;
	unsigned hz; /* CONFIG_HZ, or 0 if it is not known */

	/* "Linux version ...", by which it is recognized in guest memory. NULL unless Linux. */
	char *banner;
	uint64_t banner_address;

	struct symtab *symtab; /* has no symbols, only the text ranges, if nothing gave any */
	const char *symbol_source;

	GBytes *orc_ips;
	GBytes *orc_entries;
	uint64_t orc_ips_address;
	enum orc_layout orc_layout;
	struct orc_table *orc; /* or NULL */
	bool no_unwinder;      /* it keeps no frame pointers either */

	GBytes *btf;
	char *debug_path; /* a vmlinux of this build, if one is known */

	GPtrArray *notices; /* of char *: what the user should hear about the sources */
};

struct kernel_sources {
	const char *image;	    /* a bzImage or a vmlinux */
	const char *vmlinux;	    /* optional */
	const char *map;	    /* optional */
	bool agent;		    /* the guest can still supply the symbols */
	const char *map_text;	    /* if not NULL, the map itself, and @map is what to call it */
	struct elf_file **unpacked; /* optional: gets the kernel proper, unless it was cached */
};

/* Refuses optional sources of another build, and a kernel for which nothing gives symbols. */
struct kernel *kernel_load(const struct kernel_sources *sources, GError **error);

/* For code that finds a kernel by other means: make an empty one, set its tables, and finish it. */
struct kernel *kernel_new(void);
bool kernel_finish(struct kernel *kernel, const struct kernel_sources *sources, GError **error);

/* The symbols of the vmlinux, or else of the map, unchecked. With neither, NULL and no error. */
struct symtab *kernel_read_symbols(const struct kernel_sources *sources, GError **error);

/* Sets @no_unwinder, for a kernel whose ORC sections are known. @text is where its code starts. */
void kernel_check_unwinder(struct kernel *kernel, struct bytes text);
const char *kernel_unwinder_name(const struct kernel *kernel);

void kernel_free(struct kernel *kernel);
DEFINE_OWNED(kernel);
