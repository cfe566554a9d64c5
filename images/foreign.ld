ENTRY(boot)
SECTIONS {
	. = 1M;
	.note.Xen : { *(.note.Xen) }
	.boot : { *(.boot) }
	. = 0xffffffff80200000;
	.text : AT(2M) { *(.text*) }
	/DISCARD/ : { *(.eh_frame) *(.note.gnu*) }
}
