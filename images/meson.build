workload = executable('workload', 'workloads/workload.c',
  c_args: ['-fno-omit-frame-pointer', '-fno-optimize-sibling-calls'],
  dependencies: dependency('threads'),
  override_options: ['b_sanitize=none', 'debug=true', 'optimization=1'])

executable('rig-tick', 'rig-tick.c', override_options: foreign_options)
