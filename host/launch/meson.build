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
