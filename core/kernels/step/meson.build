update_sources += files('step.cpp')
