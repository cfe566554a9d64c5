sources += files(
  'elf_symbols.c',
  'foreign.c',
  'image.c',
  'kallsyms.c',
  'kernel.c',
  'locate.c',
  'map.c',
  'module_tree.c',
  'package.c',
  'symtab.c',
  'tracepoints.c',
  'wrapper.c',
)
