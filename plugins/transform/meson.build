plain_plugins += [
  'transform/lora.cpp',
]
