sources += files(
  'bzimage.c',
  'disasm.c',
  'elf.c',
  'insn.c',
  'orc.c',
  'paging.c',
  'unwind.c',
)
