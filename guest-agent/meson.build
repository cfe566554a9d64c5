# For code that runs in the guest or in QEMU, where no sanitizer's runtime is.
foreign_options = ['b_sanitize=none', 'b_coverage=false', 'debug=false', 'optimization=2']

guest_program = executable('tprof-agent',
  'agent.c',
  'backlog.c',
  'command.c',
  'init.c',
  'job.c',
  'link.c',
  'listeners.c',
  'main.c',
  'modprobe.c',
  'network.c',
  'settle.c',
  'setup.c',
  'tracepoint.c',
  'verify.c',
  include_directories: root,
  dependencies: dependency('threads'),
  link_args: ['-static', '-s'],
  override_options: foreign_options,
  install: true,
  install_dir: get_option('libexecdir') / 'tprof-vm')
