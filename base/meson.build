sources += files(
  'advice.c',
  'cache.c',
  'child.c',
  'decompress.c',
  'elf_file.c',
  'file.c',
  'json.c',
  'median.c',
  'number.c',
  'relay.c',
  'text.c',
  'value.c',
)
