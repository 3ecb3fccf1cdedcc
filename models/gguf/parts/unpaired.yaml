# For architectures whose RoPE turns the two halves of a head, as Keel's does, and takes no divisors.
refuse:
  rope_type: scaling not in ['none', 'linear', 'yarn']
  attention_bias: attention_bias
  head_dim: head_dim * heads != hidden
paired: []
