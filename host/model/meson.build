model_sources = files(
  'caches.c',
  'core.c',
  'decode.c',
  'predictor.c',
  'table.c',
  'tlb.c',
  'value.c',
)
sources += model_sources
