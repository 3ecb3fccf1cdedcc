core_sources += files('messages.cpp')

subdir('check')
subdir('engine')
subdir('experiment')
subdir('plugins')
subdir('report')
subdir('sample')
subdir('train')
