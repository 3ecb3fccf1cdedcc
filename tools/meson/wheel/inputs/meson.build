# What a wheel is built against: the wheels of MPI and Arrow, and the system's other libraries.
if host_machine.system() != 'linux' or host_machine.cpu_family() != 'x86_64' or cuda
  error('The wheel is for x86-64 processors under Linux. For others, and for GPUs, use tools/build.')
endif
assert(join_folders, 'A wheel is built with join_folders.')
python = find_program('python', 'python3')

prepared = run_command('prepare', python, meson.project_build_root() / 'given',
  env: get_option('kokkos') == '' ? {} : {'Kokkos_ROOT': get_option('kokkos')},
  check: false,
)
if prepared.returncode() != 0
  error(prepared.stderr())
endif

# Relative paths keep pip's temporary folders out of the commands, and so let ccache find them.
wheel_mpi = declare_dependency(
  compile_args: '-isystemgiven/mpi/include',
  link_args: 'given/mpi/libmpi.so',
)
wheel_parquet = declare_dependency(
  compile_args: '-isystemgiven/arrow/include',
  link_args: ['given/arrow/libparquet.so', 'given/arrow/libarrow.so'],
  variables: {'libdir': meson.project_build_root() / 'given/arrow'},
)

# Newer Mesons would check every index of a standard container, in the kernels too.
add_project_arguments('-U_GLIBCXX_ASSERTIONS', language: 'cpp')
