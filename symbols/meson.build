subdir('image')
subdir('debug')
subdir('linux')
