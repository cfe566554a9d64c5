tui_sources = files(
  '../cli/top.c',
  '../profile/digest.c',
  'browser.c',
  'heading.c',
  'keys.c',
  'listing.c',
  'page.c',
  'picture.c',
  'screen.c',
  'table.c',
  'tree.c',
)
