sources += files(
  'capture.c',
  'codemap.c',
  'encoder.c',
  'host_code.c',
  'jit.c',
  'initcall.c',
  'output.c',
  'ring.c',
  'sampler.c',
  'supplied.c',
  'writer.c',
)
