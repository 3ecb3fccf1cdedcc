backend_sources += files('cpu_device.cpp')
