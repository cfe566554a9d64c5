# It alone links libvirt, whose many libraries would slow the start of every other command.
guardian = executable('vm-guardian',
  'chardevs.c',
  'guardian.c',
  libvirt.found() ? 'monitor_libvirt.c' : 'monitor_libvirt_absent.c',
  'monitor_qmp.c',
  'stub.c',
  '../../../base/json.c',
  '../../../base/text.c',
  '../../qemu/gdb.c',
  '../../qemu/qmp.c',
  include_directories: root,
  dependencies: [glib, json_c, libvirt],
  override_options: foreign_options)
