sources += files(
  'calls.c',
  'command.c',
  'count.c',
  'keys.c',
  'ledger.c',
  'loader.c',
  'news.c',
  'server.c',
  'tcg.c',
  'trial.c',
)
