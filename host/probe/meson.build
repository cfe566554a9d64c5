sources += files(
  'copies.c',
  'formats.c',
  'instructions.c',
  'probes.c',
  'rules.c',
  'sites.c',
  'timing.c',
  'traces.c',
)
