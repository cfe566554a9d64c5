sources += files(
  'gdb.c',
  'qmp.c',
  'stub_trigger.c',
)
