backend_sources += files('builtin.cpp')

kokkos_sources += files(
  'adapter.cpp',
  'arithmetic.cpp',
  'attention.cpp',
  'attention_sinks.cpp',
  'broadcast.cpp',
  'causal_conv.cpp',
  'decode.cpp',
  'delta_rule.cpp',
  'delta_rule_gradient.cpp',
  'dropout.cpp',
  'elementwise.cpp',
  'embedding.cpp',
  'entropy.cpp',
  'expert_order.cpp',
  'gemm.cpp',
  'grouped_linear.cpp',
  'host_copies.cpp',
  'linear.cpp',
  'loss.cpp',
  'norm.cpp',
  'portable_attention.cpp',
  'position_ids.cpp',
  'rope.cpp',
  'routing.cpp',
  'shape.cpp',
  'softmax.cpp',
  'stamp.cpp',
  'take_tokens.cpp',
)

subdir('step')
subdir(backend)
