# KIND/NAME.cpp becomes libKIND-NAME.so.
plain_plugins = []
kokkos_plugins = []

subdir('layout')
subdir('objective')
subdir('optimizer')
subdir('recompute')
subdir('reward')
subdir('transform')

plain_plugin_files = files(plain_plugins)
kokkos_plugin_files = files(kokkos_plugins)

# Each plugin takes longer to read its headers than to compile, so a folder's compile as one file,
# in which their entries have different names. The linker then keeps what one entry needs.
groups = {}
foreach source : plain_plugins + kokkos_plugins
  group = fs.parent(source) + (source in kokkos_plugins ? '_kernels' : '')
  groups += {group: groups.get(group, []) + [source]}
endforeach
separable = ['-ffunction-sections', '-fdata-sections']
only_one = ['-Wl,--gc-sections', '-Wl,--version-script=' + meson.current_source_dir() / 'entry.map']

plugins = []
joined_kokkos_plugins = {}  # for a wheel to compile again
foreach group, sources : groups
  has_kernels = sources[0] in kokkos_plugins
  args = has_kernels ? update_args : []
  api = has_kernels ? kokkos_plugin_api : plugin_api
  lines = ''
  link_args = {}
  foreach source : sources
    entry = 'keel_plugin_' + fs.stem(source)
    lines += '#define keel_plugin @0@\n#define keel_plugin_stamp @0@_stamp\n'.format(entry)
    lines += '#include "@0@"\n#undef keel_plugin\n#undef keel_plugin_stamp\n'.format(source)
    link_args += {fs.parent(source) + '-' + fs.stem(source): only_one + ['-Wl,--defsym=keel_plugin=' + entry]}
  endforeach

  through_nvcc = cuda and has_kernels
  is_joined = join_folders and not through_nvcc
  if is_joined
    joined = configure_file(input: '../core/folder.cpp.in', output: group + '.cpp',
      configuration: {'includes': lines},
    )
    all = static_library(group, joined,
      cpp_args: args + separable,
      dependencies: api,
      gnu_symbol_visibility: 'hidden',
    )
    if has_kernels
      joined_kokkos_plugins += {group: {'source': joined, 'link_args': link_args}}
    endif
  endif

  foreach source : sources
    name = fs.parent(source) + '-' + fs.stem(source)
    own = through_nvcc ? nvcc.process(source, extra_args: nvcc_plugin_args) : source
    plugins += shared_module(name, is_joined ? [] : own,
      link_whole: is_joined ? all : [],
      link_args: is_joined ? link_args[name] : [],
      cpp_args: args,
      dependencies: api,
      gnu_symbol_visibility: 'hidden',
      install: true,
      install_dir: get_option('libdir') / 'keel/plugins',
      install_rpath: ':'.join(['$ORIGIN/../..', '$ORIGIN/..'] + library_dirs),
    )
  endforeach
endforeach
