# The rest of an installation. Nothing in it names its own prefix, so it can be moved.
source_root = meson.project_source_root()

# The build folder gets the same share/keel, so that the code knows of one layout only.
shared_dir = meson.project_build_root() / 'share/keel'
run_command('mkdir', '-p', shared_dir, check: true)
foreach folder : ['models', 'configs', 'tools/keel/templates']
  run_command('ln', '-sf', source_root / folder, shared_dir, check: true)
  install_subdir(source_root / folder, install_dir: 'share/keel')
endforeach
install_subdir(source_root / 'core/include/keel', install_dir: get_option('includedir'))
install_subdir(source_root / 'docs', install_dir: 'share/doc/keel', strip_directory: true)

if bundle_kokkos
  install_subdir(kokkos_includedir,
    install_dir: get_option('includedir') / 'keel-kokkos',
    strip_directory: true,
  )
  install_data(kokkos_prefix / 'LICENSE', install_dir: 'share/doc/keel', rename: 'LICENSE-Kokkos')
  meson.add_install_script('sh', '-c',
    'mkdir -p "$MESON_INSTALL_DESTDIR_PREFIX/$1" && cp -P "$0"/libkokkos*.so* "$MESON_INSTALL_DESTDIR_PREFIX/$1"',
    kokkos_libdir, get_option('libdir') / 'keel',
  )
endif

to_prefix = '${pcfiledir}/..'
foreach _ : get_option('libdir').split('/')
  to_prefix += '/..'
endforeach
plugin_nvcc_flags = ''
if cuda
  plugin_nvcc_flags = ' '.join(nvcc_flags + nvcc_update_args) + ' -I${includedir}'
  plugin_nvcc_flags += kokkos_prefix == '/usr' ? '' : ' -isystem=${kokkos_includedir}'
endif
package = {
  'version': meson.project_version(),
  'cflags': ' '.join(update_args),
  'kokkos_cflags': kokkos_prefix == '/usr' ? '' : '-isystem${kokkos_includedir}',
  'nvcc_flags': plugin_nvcc_flags,
  'kokkos_includedir': kokkos_includedir,
  'kokkos_libdir': kokkos_libdir,
}
installed_package = package + {
  'prefix': to_prefix,
  'keel': '${prefix}' / get_option('bindir') / 'keel',
  'includedir': '${prefix}' / get_option('includedir'),
  'libdir': '${prefix}' / get_option('libdir'),
}
if bundle_kokkos
  installed_package += {
    'kokkos_includedir': '${includedir}/keel-kokkos',
    'kokkos_libdir': '${libdir}/keel',
  }
endif
configure_file(input: 'keel.pc.in', output: 'keel.pc',
  configuration: installed_package,
  install_dir: get_option('libdir') / 'pkgconfig',
)

# For plugins that are built against the build folder.
uninstalled_package = configure_file(input: 'keel.pc.in', output: 'uninstalled.pc',
  configuration: package + {
    'prefix': meson.project_build_root(),
    'keel': '${prefix}/keel',
    'includedir': source_root / 'core/include',
    'libdir': '${prefix}/core',
  },
)
run_command('install', '-Dm644', meson.current_build_dir() / 'uninstalled.pc',
  meson.project_build_root() / 'core/pkgconfig/keel.pc',
  check: true,
)
