sources += files('gmon.c', 'readprofile.c', 'tprof.c')
