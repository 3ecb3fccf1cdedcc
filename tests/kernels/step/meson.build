test_sources += files('draw_test.cpp', 'step_test.cpp')
