sources += files(
  'counters.c',
  'counts.c',
  'document.c',
  'exact.c',
  'table.c',
  'topdown.c',
  'totals.c',
  'vcpu_stats.c',
)
