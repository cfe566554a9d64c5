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

# The level of Ubuntu's compiler, so that the tests run what its users run. ASan wants none.
if (get_option('optimization') in ['1', '2', '3', 's'] and get_option('b_sanitize') == 'none' and
    cc.get_define('_FORTIFY_SOURCE', args: '-O2') == '')
  add_project_arguments('-D_FORTIFY_SOURCE=3', language: 'c')
endif

root = include_directories('.')
glib = dependency('glib-2.0', version: '>= 2.72', include_type: 'system')
json_c = dependency('json-c', include_type: 'system')
capstone = dependency('capstone', include_type: 'system')
math = cc.find_library('m')

# Without one of these, a file named *_absent.c takes the place of those that need it.
libvirt = dependency('libvirt-qemu', version: '>= 8.2', required: get_option('libvirt'))
ncurses = dependency('ncursesw', include_type: 'system', required: get_option('tui'))
protoc = find_program('protoc-c', required: get_option('pprof'))
protobuf = dependency('libprotobuf-c', required: get_option('pprof').require(protoc.found()))
libpfm = cc.find_library('pfm', has_headers: 'perfmon/pfmlib.h', required: get_option('libpfm'))

# symbols/debug/demangle.c makes the same choice.
demangle_h = cc.has_header('libiberty/demangle.h') ? 'libiberty/demangle.h' : 'demangle.h'

libraries = [
  glib,
  json_c,
  libpfm,
  ncurses,
  protobuf,
  capstone,
  dependency('libarchive'),
  dependency('libbpf', version: '>= 1.0'),
  dependency('libdw'),
  dependency('libelf'),
  dependency('libseccomp', version: '>= 2.5'),
  dependency('libtraceevent', version: '>= 1.5', include_type: 'system'),
  dependency('libxxhash'),
  dependency('libzstd'),
  dependency('threads'),
  dependency('zlib'),
  cc.find_library('iberty', has_headers: demangle_h),
  cc.find_library('lzo2', has_headers: 'lzo/lzo1x.h'),
  math,
]

sources = []
subdir('guest-agent')
subdir('base')
subdir('x86')
subdir('symbols')
subdir('vmm')
subdir('host')

core = static_library('tprof-vm', sources, dependencies: libraries,
  c_args: get_option('fuzz') ? ['-fsanitize=fuzzer-no-link'] : [])
core_dependency = declare_dependency(link_with: core, dependencies: libraries,
  include_directories: root)
tprof_vm = executable('tprof-vm', cli_sources, tui_sources,
  dependencies: core_dependency, install: true)
install_man('docs/tprof-vm.1')

subdir('completion')
subdir('images')
subdir('tests')
