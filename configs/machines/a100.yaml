# NVIDIA A100 SXM with 80 GB, eight to a node. Not measured: `peak` and the figures in
# comments are the data sheet's, and the rates are assumed shares of them.
device: cuda
architecture: 80
measured: false
memory: 79GiB
host_memory: 200GiB
ranks_per_node: 8
launch: 3e-6
memory_bandwidth: 1.65TB  # of 2.04 TB/s
rates:
  bf16: &half
    peak: 312e12
    products: {256: 37e12, 1024: 175e12, 2048: 232e12, 4096: 250e12}
    kernels: {attention: 0.7, slow: 0.005}
  fp16: *half
  tf32:
    peak: 156e12
    products: {256: 19e12, 1024: 87e12, 2048: 116e12, 4096: 125e12}
    kernels: {attention: 0.05}
  fp32:
    peak: 19.5e12
    products: {256: 5e12, 1024: 13e12, 4096: 16e12}
    kernels: {attention: 0.3}
links:
  node: {latency: 4e-6, bandwidth: 240GB}  # NVLink, of 300 GB/s each way
  network: {latency: 1e-5, bandwidth: 22GB}  # of 200 Gb/s for each GPU
  host: {latency: 1e-5, bandwidth: 22GB}  # PCIe, of 32 GB/s each way
  disk: {latency: 1e-4, bandwidth: 2GB}
