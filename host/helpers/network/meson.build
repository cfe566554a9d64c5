router = executable('vm-router', 'router.c',
  include_directories: root,
  dependencies: [glib, dependency('slirp', version: '>= 4.1', include_type: 'system')],
  override_options: foreign_options)
