datadir = get_option('datadir')
helper_dir = datadir / 'tprof-vm'
install_data('tprof-vm-candidates', install_dir: helper_dir, install_mode: 'rwxr-xr-x')

# Each script finds the helper beside itself in the source tree, and here once it is installed.
foreach shell, target : {
  'bash': ['bash-completion/completions', 'tprof-vm'],
  'zsh': ['zsh/site-functions', '_tprof-vm'],
}
  configure_file(input: 'tprof-vm.' + shell, output: target[1],
    configuration: {'HELPER_DIR': get_option('prefix') / helper_dir},
    install_dir: datadir / target[0])
endforeach
