test_sources += files('rotation_test.cpp', 'rules_test.cpp')
