sources += files(
  'destination.c',
  'file_rule.c',
  'recording_file.c',
)
