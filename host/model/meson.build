model_sources = files(
  'caches.c',
  'core.c',
  'decode.c',
  'directory.c',
  'predictor.c',
  'schedule.c',
  'sharing.c',
  'table.c',
  'tlb.c',
  'value.c',
)
sources += model_sources
