sources += files(
  'export.c',
  'folded.c',
  'resample.c',
)

subdir('classic')
subdir('interchange')
subdir('web')
