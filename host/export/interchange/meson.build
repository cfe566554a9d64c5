sources += files('perf_script.c', 'perfetto.c', 'speedscope.c', 'stacks.c')

if not protobuf.found()
  sources += files('pprof_absent.c')
  subdir_done()
endif

sources += files('pprof.c', 'pprof_fit.c', 'pprof_samples.c')
sources += custom_target(
  input: 'pprof.proto',
  output: ['pprof.pb-c.c', 'pprof.pb-c.h'],
  command: [protoc, '--proto_path=@CURRENT_SOURCE_DIR@', '--c_out=@OUTDIR@',
    '@INPUT@'])
