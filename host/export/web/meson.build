sources += files('html.c', 'svg.c')
