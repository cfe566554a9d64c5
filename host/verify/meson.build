sources += files('verify.c')
