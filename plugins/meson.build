# KIND/NAME.cpp becomes libKIND-NAME.so.
plugins = []
foreach source : run_command(find, 'layout', 'optimizer', 'recompute', '-maxdepth', '1', '-name', '*.cpp', check: false).stdout().split()
  kind = source.split('/')[0]
  plugins += shared_module(source.replace('/', '-').replace('.cpp', ''), source,
    include_directories: public_headers,
    cpp_args: kind == 'optimizer' ? update_args : [],
    link_with: libkeel,
    dependencies: [kokkos, openmp, dependency('fmt')],
    build_rpath: kokkos_rpath,
    gnu_symbol_visibility: 'hidden',
  )
endforeach
