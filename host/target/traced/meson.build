sources += files('traced.c')
