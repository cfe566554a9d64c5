sources += files(
  'command.c',
  'emulator.c',
  'gdb.c',
  'loader.c',
  'monitor.c',
  'plugin_server.c',
  'qmp.c',
  'stub_trigger.c',
  'trial.c',
)
