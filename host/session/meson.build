sources += files(
  'attached.c',
  'booted.c',
  'console.c',
  'control.c',
  'describe.c',
  'health.c',
  'run.c',
  'services.c',
  'session.c',
  'streams.c',
  'window.c',
)
