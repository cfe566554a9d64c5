project('tprof-vm', 'c',
  version: '0.1.0',
  meson_version: '>= 0.63',
  default_options: ['c_std=gnu11', 'warning_level=2', 'buildtype=debugoptimized'])

if host_machine.system() != 'linux' or host_machine.cpu_family() != 'x86_64'
  error('tprof-vm runs on x86-64 Linux only')
endif

cc = meson.get_compiler('c')
add_project_arguments(
  '-D_GNU_SOURCE',
  '-DTPROF_VM_VERSION="@0@"'.format(meson.project_version()),
  # Functions in ops tables take what the table says, used or not.
  '-Wno-unused-parameter',
  '-Wshadow', '-Wvla', '-Wformat=2', '-Wno-format-nonliteral', '-Wundef',
  '-Wmissing-prototypes', '-Wstrict-prototypes',
  language: 'c')

root = include_directories('.')
glib = dependency('glib-2.0', version: '>= 2.72', include_type: 'system')
json_c = dependency('json-c', include_type: 'system')
libraries = [
  glib,
  json_c,
  dependency('capstone', include_type: 'system'),
  dependency('libarchive'),
  dependency('libbpf', version: '>= 1.0'),
  dependency('libdw'),
  dependency('libelf'),
  dependency('libprotobuf-c'),
  dependency('libxxhash'),
  dependency('libzstd'),
  dependency('ncursesw', include_type: 'system'),
  dependency('threads'),
  dependency('zlib'),
  cc.find_library('lzo2', has_headers: 'lzo/lzo1x.h'),
  cc.find_library('m'),
  cc.find_library('pfm', has_headers: 'perfmon/pfmlib.h'),
]

sources = []
subdir('guest-agent')
subdir('x86')
subdir('symbols')
subdir('vmm')
subdir('host')

core = static_library('tprof-vm', sources, dependencies: libraries)
core_dependency = declare_dependency(link_with: core, dependencies: libraries,
  include_directories: root)
tprof_vm = executable('tprof-vm', cli_sources, tui_sources,
  dependencies: core_dependency, install: true)
install_man('docs/tprof-vm.1')

subdir('completion')
subdir('images')
subdir('tests')
