sources += files(
  'advice.c',
  'child.c',
  'destination.c',
  'embedded.c',
  'files.c',
  'info.c',
  'median.c',
  'recording_file.c',
  'relay.c',
  'text.c',
)
