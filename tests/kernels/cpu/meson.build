test_sources += files('gemm_test.cpp')
