workload = executable('workload', 'workloads/workload.c',
  c_args: ['-fno-omit-frame-pointer', '-fno-optimize-sibling-calls'],
  dependencies: dependency('threads'),
  override_options: ['b_sanitize=none', 'debug=true', 'optimization=1'])

executable('kinds', 'workloads/kinds.c',
  c_args: ['-fno-tree-vectorize'],
  link_args: '-static',
  override_options: foreign_options)

executable('sharing', 'workloads/sharing.c',
  dependencies: dependency('threads'),
  link_args: '-static',
  override_options: foreign_options)

executable('faults', 'workloads/faults.c', link_args: '-static', override_options: foreign_options)

executable('jit', 'workloads/jit.c',
  link_args: '-static',
  override_options: foreign_options)

executable('foreign', 'foreign.c',
  c_args: ['-ffreestanding', '-fno-pie', '-mcmodel=kernel', '-mno-red-zone', '-mgeneral-regs-only',
           '-fno-omit-frame-pointer', '-fno-stack-protector'],
  link_args: ['-nostdlib', '-static', '-Wl,--build-id=none', '-Wl,--no-warn-rwx-segments',
              '-T', meson.current_source_dir() / 'foreign.ld'],
  override_options: ['b_sanitize=none', 'b_coverage=false', 'b_lto=false', 'optimization=1'])
