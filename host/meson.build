subdir('output')
subdir('model')
subdir('profile')
subdir('event')
subdir('sample')
subdir('probe')
subdir('guest')
subdir('launch')
subdir('qemu')
subdir('helpers/guardian')
subdir('helpers/network')
subdir('helpers/plugin')
subdir('helpers/tracer')
subdir('attach')
subdir('target/kvm')
subdir('target/tcg_model')
subdir('target/tcg_plain')
subdir('target/tcg_stub')
subdir('target/tcg_timer')
subdir('target/traced')
subdir('target/attached_stub')
subdir('target/no_stacks')
subdir('target/count_only')
subdir('session')
subdir('count')
subdir('report')
subdir('export')
subdir('compare')
subdir('tui')
subdir('verify')
subdir('cli')

sources += files('embedded.c')

# Rewritten whenever a program changes, so that embedded.c is compiled again.
sources += custom_target(
  input: [guest_program, tcg_plugin, guardian, tracer, router],
  output: 'embedded_files.h',
  capture: true,
  command: ['sh', '-c',
    'q=$6; echo "#define GUEST_PROGRAM_PATH $q$1$q"; echo "#define TCG_PLUGIN_PATH $q$2$q"; ' +
    'echo "#define GUARDIAN_PATH $q$3$q"; echo "#define TRACER_PATH $q$4$q"; ' +
    'echo "#define ROUTER_PATH $q$5$q"; ' +
    'echo "/* $(cat "$1" "$2" "$3" "$4" "$5" | cksum) */"',
    'sh', '@INPUT@', '"'])
