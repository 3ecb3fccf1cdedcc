# For families whose config says which layers have a window. Each gives `slides`, the list that
# holds where it does not say.
huggingface:
  let:
    windowed: use_sliding_window == true
  refuse:
    layer_types: "false in [kind == 'full_attention' or windowed and kind == 'sliding_attention' for kind in layer_types or []]"
    sliding_window: windowed and not sliding_window
  read:
    window: sliding_window if windowed else 0
    sliding: "null if not windowed else [kind == 'sliding_attention' for kind in layer_types] if layer_types else slides"
  write:
    use_sliding_window: window > 0
    sliding_window: window or config.sliding_window
    layer_types:
      "['sliding_attention' if sliding == null or sliding[layer] else 'full_attention' for layer in range(layers)] if window else null"
