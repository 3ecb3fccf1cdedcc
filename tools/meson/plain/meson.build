# Libraries that have no pkg-config file, looked for where modules and conda put packages too.
user_prefixes = get_option('cmake_prefix_path') + run_command('bash', '-c',
  '. "$0" && user_prefixes', meson.project_source_root() / 'tools/lib/common.sh',
  check: true).stdout().strip().split('\n')

plain_libraries = []
plain_libdirs = []
foreach name, header : {'bz2': 'bzlib.h', 'csv': 'csv.h'}
  dirs = []
  args = []
  foreach prefix : user_prefixes
    if dirs.length() == 0 and prefix not in ['', '/usr'] and fs.exists(prefix / 'include' / header)
      dirs = [prefix / 'lib', prefix / 'lib64']
      args = ['-isystem' + prefix / 'include']
    endif
  endforeach
  plain_libdirs += dirs
  plain_libraries += declare_dependency(
    compile_args: args,
    dependencies: cxx.find_library(name, dirs: dirs),
  )
endforeach
