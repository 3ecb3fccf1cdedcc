test_sources += files('scheduler_test.cpp')
