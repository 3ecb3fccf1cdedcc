# The CPU back end links no library of its own.
vendor = declare_dependency()
vendor_libdirs = []
nvcc_flags = []
