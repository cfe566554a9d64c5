model_sources = files(
  'caches.c',
  'core.c',
  'decode.c',
  'predictor.c',
  'table.c',
  'tlb.c',
)
sources += model_sources
