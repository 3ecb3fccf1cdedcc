# KIND/NAME.cpp becomes libKIND-NAME.so.
plugins = []
foreach source : run_command(find, 'layout', 'optimizer', 'recompute', '-maxdepth', '1', '-name', '*.cpp', check: false).stdout().split()
  has_kernels = source.startswith('optimizer/')
  plugins += shared_module(source.replace('/', '-').replace('.cpp', ''),
    cuda and has_kernels ? nvcc.process(source, extra_args: nvcc_update_args + ['-Xcompiler=-fvisibility=hidden']) : source,
    cpp_args: has_kernels ? update_args : [],
    dependencies: plugin_api,
    gnu_symbol_visibility: 'hidden',
    install: true,
    install_dir: get_option('libdir') / 'keel/plugins',
  )
endforeach
