sources += files(
  'channel.c',
  'machine.c',
  'steering.c',
  'subject.c',
)
