#include "host/embedded.h"

#include "host/embedded_files.h"

/* Defines embedded_NAME(). The build gives the paths. LTO needs the labels to be global. */
#define EMBED(name, path)                                                                   \
	__asm__(".pushsection .rodata\n"                                                    \
		".globl " #name "_start, " #name "_end\n" #name "_start: .incbin \"" path   \
		"\"\n" #name "_end:\n.popsection");                                         \
	extern const uint8_t name##_start[], name##_end[];                                  \
	struct bytes embedded_##name(void)                                                  \
	{                                                                                   \
		return (struct bytes){ name##_start, (size_t)(name##_end - name##_start) }; \
	}

EMBED(guest_program, GUEST_PROGRAM_PATH)
EMBED(tcg_plugin, TCG_PLUGIN_PATH)
EMBED(guardian, GUARDIAN_PATH)
EMBED(tracer, TRACER_PATH)
EMBED(router, ROUTER_PATH)
