tui_sources = files('heading.c', 'listing.c', 'live.c', 'page.c', 'picture.c', 'table.c', 'tree.c')
tui_sources += ncurses.found() ? files('browser.c', 'keys.c', 'screen.c') : files('browser_absent.c')
