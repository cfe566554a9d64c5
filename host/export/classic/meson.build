sources += files(
  'analysis.c',
  'gmon.c',
  'hits.c',
  'readprofile.c',
  'ticks.c',
  'tprof.c',
)
