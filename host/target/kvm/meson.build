sources += files(
  'breakpoints.c',
  'confine.c',
  'exits.c',
  'kvm.c',
  'patch.c',
  'trigger.c',
)
