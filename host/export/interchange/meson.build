sources += files('perf_script.c', 'pprof.c', 'speedscope.c')
