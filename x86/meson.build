sources += files(
  'bzimage.c',
  'cfi.c',
  'cfi_program.c',
  'disasm.c',
  'gpr_names.c',
  'insn.c',
  'orc.c',
  'paging.c',
  'pointer_flow.c',
  'prologue.c',
  'rewind.c',
  'unwind.c',
)
