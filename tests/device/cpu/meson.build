test_sources += files('strict_test.cpp')
