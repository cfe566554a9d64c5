sources += files(
  'breakpoints.c',
  'confine.c',
  'exits.c',
  'kvm.c',
  'patch.c',
  'return_sites.c',
  'returns.c',
  'trigger.c',
)
