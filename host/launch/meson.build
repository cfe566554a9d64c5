sources += files(
  'drivers.c',
  'fingerprint.c',
  'initramfs.c',
  'launch.c',
  'network.c',
  'program.c',
  'qcow2.c',
  'rootfs.c',
  'sandbox.c',
  'unpacked.c',
  'virtiofsd.c',
)

router = executable('vm-router', 'router.c',
  include_directories: root,
  dependencies: [glib, dependency('slirp', version: '>= 4.1', include_type: 'system')],
  override_options: foreign_options)
