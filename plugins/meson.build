# KIND/NAME.cpp becomes libKIND-NAME.so.
plain_plugins = []
kokkos_plugins = []

subdir('layout')
subdir('objective')
subdir('optimizer')
subdir('recompute')
subdir('reward')
subdir('transform')

plugins = []
plugin_files = {}
foreach source : plain_plugins + kokkos_plugins
  plugin_files += {source: files(source)}
  has_kernels = source in kokkos_plugins
  plugins += shared_module(fs.parent(source) + '-' + fs.stem(source),
    cuda and has_kernels ? nvcc.process(source, extra_args: nvcc_plugin_args) : source,
    cpp_args: has_kernels ? update_args : [],
    dependencies: has_kernels ? kokkos_plugin_api : plugin_api,
    gnu_symbol_visibility: 'hidden',
    install: true,
    install_dir: get_option('libdir') / 'keel/plugins',
    install_rpath: ':'.join(['$ORIGIN/../..', '$ORIGIN/..'] + library_dirs),
  )
endforeach
