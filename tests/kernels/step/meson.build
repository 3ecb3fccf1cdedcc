test_sources += files('step_test.cpp')
