plain_plugins += [
  'transform/lora.cpp',
  'transform/quantize.cpp',
]
