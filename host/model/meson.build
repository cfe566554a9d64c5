model_sources = files(
  'caches.c',
  'core.c',
  'decode.c',
  'predictor.c',
)
sources += model_sources
