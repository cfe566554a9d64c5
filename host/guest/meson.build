sources += files(
  'channel.c',
  'steering.c',
  'subject.c',
)
