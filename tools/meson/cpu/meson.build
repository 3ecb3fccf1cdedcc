# What the CPU back end links.
dnnl_dirs = []
dnnl_args = []
# oneDNN has no pkg-config file, so look for it where modules and conda put packages.
foreach prefix : user_prefixes
  if dnnl_dirs.length() == 0 and prefix not in ['', '/usr'] and fs.exists(prefix / 'include/dnnl.h')
    dnnl_dirs = [prefix / 'lib', prefix / 'lib64']
    dnnl_args = ['-isystem' + prefix / 'include']
  endif
endforeach

vendor = declare_dependency(
  compile_args: dnnl_args,
  dependencies: cxx.find_library('dnnl', dirs: dnnl_dirs),
)
vendor_libdirs = dnnl_dirs
nvcc_flags = []
