sources += files(
  'counters.c',
  'counts.c',
  'document.c',
  'exact.c',
  'meter.c',
  'table.c',
  'topdown.c',
  'totals.c',
)
