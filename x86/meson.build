sources += files(
  'bzimage.c',
  'cfi.c',
  'cfi_program.c',
  'disasm.c',
  'insn.c',
  'orc.c',
  'paging.c',
  'prologue.c',
  'rewind.c',
  'unwind.c',
)
