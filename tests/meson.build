cmocka = dependency('cmocka', required: get_option('tests'))
if not cmocka.found()
  subdir_done()
endif

unit_environment = {'CMOCKA_MESSAGE_OUTPUT': 'TAP', 'G_SLICE': 'always-malloc',
                    'UBSAN_OPTIONS': 'halt_on_error=1:print_stacktrace=1'}
fake_guest = static_library('fake-guest', 'unit/fake_guest.c', 'unit/fake_kallsyms.c',
  'unit/fake_go.c', 'unit/fake_program.c', dependencies: core_dependency)
foreach name : [
  'cfi',
  'confine',
  'contention',
  'count',
  'cpuid',
  'data_names',
  'demangle',
  'dispatch',
  'events',
  'facts',
  'fields',
  'gdb',
  'guest',
  'hooks',
  'inlined',
  'insn',
  'kallsyms',
  'model',
  'numbers',
  'orc',
  'paging',
  'rank',
  'recording',
  'relay',
  'ring',
  'row_table',
  'running',
  'sample',
  'session',
  'student',
  'symtab',
  'timer',
  'unwind',
  'user_names',
  'verify',
  'virtqueue',
]
  test(name,
    executable('test_' + name, 'unit/test_@0@.c'.format(name),
      link_with: fake_guest,
      dependencies: [core_dependency, cmocka]),
    env: unit_environment,
    protocol: 'tap',
    timeout: 300)
endforeach

test('vm',
  executable('test_vm', 'unit/test_vm.c',
    link_args: '-Wl,--wrap=ioctl,--wrap=open64',
    dependencies: [core_dependency, cmocka]),
  env: unit_environment,
  protocol: 'tap')

if get_option('fuzz')
  fuzzer = executable('fuzzer', 'fuzz/guest.c', 'fuzz/kernel.c', 'fuzz/main.c', 'fuzz/profile.c',
    'fuzz/user.c',
    link_args: '-fsanitize=fuzzer',
    link_with: fake_guest,
    dependencies: core_dependency)
  test('fuzz', find_program('fuzz/run'),
    args: [fuzzer, meson.current_build_dir() / 'fuzz', '-runs=1000'],
    protocol: 'tap',
    timeout: 300)

  # ThreadSanitizer does not mix with the others, so this has a ring of its own.
  test('ring-threads',
    executable('test_ring_threads', 'unit/test_ring.c', '../host/sample/ring.c',
      include_directories: root,
      c_args: '-fsanitize=thread',
      link_args: '-fsanitize=thread',
      dependencies: [glib, cmocka],
      override_options: 'b_sanitize=none'),
    env: {'CMOCKA_MESSAGE_OUTPUT': 'TAP', 'TSAN_OPTIONS': 'halt_on_error=1'},
    protocol: 'tap')
endif

# No build of ours lacks these libraries, but what stands in for them is checked with the rest.
static_library('absent', '../host/event/models_absent.c', '../host/helpers/guardian/monitor_libvirt_absent.c',
  '../host/export/interchange/pprof_absent.c', '../host/tui/browser_absent.c',
  dependencies: core_dependency)

executable('synthesize', 'synthesize.c', dependencies: core_dependency)

executable('replay', 'bench/replay.c',
  link_args: '-Wl,--wrap=sample_capture',
  dependencies: core_dependency)
executable('sample-cost', 'bench/sample_cost.c',
  objects: tprof_vm.extract_all_objects(recursive: false),
  link_args: ['-Wl,--wrap=kvm_triggers_new,--wrap=kvm_triggers_set_mode',
              '-Wl,--wrap=kvm_triggers_reset,--wrap=counter_set_enable'],
  dependencies: core_dependency)
benchmark('all', find_program('bench/run.py'), timeout: 3600, verbose: true)
