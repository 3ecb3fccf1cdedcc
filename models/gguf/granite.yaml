extends: gguf/llama
architecture: granite
refuse:  # it takes a 0 for no scale at all
  embedding_scale: embedding_scale == 0
  score_scale: score_scale == 0
  branch_scale: branch_scale == 0
keys:
  embedding_scale: embedding_scale * 1.0
  attention.scale: score_scale * 1.0
  residual_scale: branch_scale * 1.0
  logit_scale: logit_divisor * 1.0
