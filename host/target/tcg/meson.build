sources += files(
  'calls.c',
  'command.c',
  'count.c',
  'ledger.c',
  'loader.c',
  'server.c',
  'tcg.c',
  'trial.c',
)

# QEMU may have another version of Capstone loaded, whose symbols would take the place of ours.
own_capstone = dependency('capstone', static: true, include_type: 'system')

tcg_plugin = shared_module('tcg-plugin',
  'plugin/budget.c',
  'plugin/calls.c',
  'plugin/clock.c',
  'plugin/count.c',
  'plugin/cpu.c',
  'plugin/memory.c',
  'plugin/model.c',
  'plugin/opcodes.c',
  'plugin/plugin.c',
  'plugin/qemu.c',
  'plugin/sites.c',
  'plugin/timer.c',
  '../../event/ticker.c',
  '../../event/timer.c',
  '../../../vmm/ram.c',
  '../../../x86/paging.c',
  model_sources,
  include_directories: root,
  dependencies: [own_capstone, glib, math],
  link_args: ['-Wl,--exclude-libs,ALL', '-s'],
  c_args: ['-fno-plt', '-fno-stack-protector'],
  gnu_symbol_visibility: 'hidden',
  override_options: foreign_options)
