# Queries and keys are normalised over all heads together.
blocks:
  attention:
    nodes:
      q_norm: {op: rms_norm, in: q_proj, dims: 2, eps: eps}
      k_norm: {op: rms_norm, in: k_proj, dims: 2, eps: eps}
      q: {in: q_norm}
      k: {in: k_norm}
