test_sources += files('rules_test.cpp')
