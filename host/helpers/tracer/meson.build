tracer = executable('vm-tracer',
  'tracer.c',
  include_directories: root,
  override_options: foreign_options)
