# A wheel holds the whole program once for each instruction set, in lib/keel-NAME, and bin/keel
# starts one of them. A process thus has no code that its processor lacks, whichever copy of an
# inline function it takes. The ordinary targets are those for AVX2.
avx512 = ['-march=x86-64-v4']
# Keel asks the system for AMX as it runs, so one set serves processors with and without it.
avx512_bf16 = avx512 + ['-mavx512bf16', '-mamx-tile', '-mamx-bf16']

avx512_parts = [
  static_library('kernels-avx512', to_compile['kernels'],
    include_directories: headers,
    cpp_args: kernel_args + avx512,
    dependencies: kernel_dependencies,
  ),
  static_library('update-avx512', update_sources,
    include_directories: headers,
    cpp_args: update_args + avx512,
    dependencies: kernel_dependencies,
  ),
]
avx512_plugins = []
foreach group, joined : joined_kokkos_plugins
  all = static_library(group, joined['source'],
    include_directories: '../../../plugins',
    cpp_args: update_args + avx512 + separable,
    dependencies: kokkos_plugin_api,
    gnu_symbol_visibility: 'hidden',
  )
  foreach name, args : joined['link_args']
    avx512_plugins += shared_module(name, link_whole: all, link_args: args, dependencies: kokkos_plugin_api)
  endforeach
endforeach

sets = ['--set', 'avx2', libkeel]
foreach name, args : {'avx512': avx512, 'avx512-bf16': avx512_bf16}
  library = shared_library('keel-' + name, product_sources,
    objects: libkeel.extract_all_objects(recursive: false),
    include_directories: headers,
    cpp_args: kernel_args + args,
    link_whole: avx512_parts + portable_parts,
    link_args: '-Wl,-soname,libkeel.so',
    dependencies: libraries + kernel_dependencies,
  )
  sets += ['--set', name, library, avx512_plugins]
endforeach

executable('keel', 'start.cpp', install: true, install_tag: 'wheel')

# pip puts a wheel's data into the environment's prefix, where the wheel of MPI is too.
prefix = get_option('datadir')
custom_target('wheel-files',
  command: [python, files('gather.py'), '@OUTDIR@',
    '--program', keel, '--modules', modules, '--plugins', plugins, sets,
    '--given', meson.project_build_root() / 'given',
    '--kokkos', kokkos_prefix, '--library-dirs', kokkos_libdir, library_dirs,
  ],
  output: ['lib', 'keel-kokkos', 'licenses'],
  install: true,
  install_dir: [prefix, prefix / 'include', prefix / 'share/doc/keel'],
  install_tag: ['wheel', 'wheel', 'wheel'],
)
foreach folder, place : {
  'models': 'share/keel/models',
  'configs': 'share/keel/configs',
  'tools/keel/templates': 'share/keel/templates',
  'docs': 'share/doc/keel',
  'core/include/keel': 'include/keel',
}
  install_subdir(meson.project_source_root() / folder,
    strip_directory: true,
    install_dir: prefix / place,
    install_tag: 'wheel',
  )
endforeach

# A plugin that is built for AVX2 runs beside every set.
configure_file(input: '../install/keel.pc.in', output: 'keel.pc',
  configuration: {
    'version': meson.project_version(),
    'prefix': '${pcfiledir}/../..',
    'keel': '${prefix}/bin/keel',
    'includedir': '${prefix}/include',
    'libdir': '${prefix}/lib/keel-avx2',
    'kokkos_includedir': '${includedir}/keel-kokkos',
    'kokkos_libdir': '${prefix}/lib/keel',
    'cflags': ' '.join(update_args),
    'kokkos_cflags': '-isystem${kokkos_includedir}',
    'nvcc_flags': '',
  },
  install_dir: prefix / 'lib/pkgconfig',
  install_tag: 'wheel',
)
