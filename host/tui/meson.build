tui_sources = files()
