sources += files(
  'counter.c',
  'event.c',
  'modelled.c',
  'names.c',
  'pinning.c',
  'pmu.c',
  'rate.c',
  'ticker.c',
  'timer.c',
)
sources += files(libpfm.found() ? 'models.c' : 'models_absent.c')
