sources += files(
  'channel.c',
  'machine.c',
  'dispatch.c',
  'guest.c',
)
