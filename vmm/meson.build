sources += files(
  'acpi.c',
  'boot.c',
  'cpuid.c',
  'pci.c',
  'power.c',
  'probe.c',
  'ram.c',
  'rtc.c',
  'serial.c',
  'vcpu.c',
  'virtio.c',
  'virtio_blk.c',
  'virtio_console.c',
  'virtio_fs.c',
  'virtio_rng.c',
  'virtqueue.c',
  'vm.c',
)

sources += custom_target(
  input: 'dsdt.asl',
  output: 'dsdt.hex',
  command: [find_program('iasl'), '-vs', '-we', '-tc', '-p', '@OUTDIR@/dsdt', '@INPUT@'])
