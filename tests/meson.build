cmocka = dependency('cmocka', required: get_option('tests'))
if not cmocka.found()
  subdir_done()
endif

fake_guest = static_library('fake-guest', 'unit/fake_guest.c', dependencies: core_dependency)
foreach name : ['count', 'events', 'guest', 'kallsyms', 'orc', 'paging', 'rank', 'recording',
                'ring', 'symtab', 'unwind', 'virtqueue']
  test(name,
    executable('test_' + name, 'unit/test_@0@.c'.format(name),
      link_with: fake_guest,
      dependencies: [core_dependency, cmocka]),
    env: {'CMOCKA_MESSAGE_OUTPUT': 'TAP', 'G_SLICE': 'always-malloc',
          'UBSAN_OPTIONS': 'halt_on_error=1:print_stacktrace=1'},
    protocol: 'tap',
    timeout: 300)
endforeach

executable('synthesize', 'synthesize.c', dependencies: core_dependency)

replay = executable('replay', 'bench/replay.c',
  link_args: '-Wl,--wrap=sampler_take',
  dependencies: core_dependency)
benchmark('replay', find_program('bench/run'), args: [replay, workload], timeout: 600, verbose: true)
