core_sources += files('sampling.cpp')
