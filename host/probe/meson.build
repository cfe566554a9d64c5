sources += files(
  'absence.c',
  'contention.c',
  'formats.c',
  'hit.c',
  'inside.c',
  'probes.c',
  'rules.c',
  'sites.c',
  'timing.c',
  'traces.c',
  'wakeups.c',
)
