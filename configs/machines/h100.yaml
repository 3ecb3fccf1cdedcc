# NVIDIA H100 SXM with 80 GB, eight to a node. Not measured: `peak` and the figures in
# comments are the data sheet's, and the rates are assumed shares of them.
device: cuda
architecture: 90
measured: false
memory: 79GiB
host_memory: 200GiB
ranks_per_node: 8
launch: 3e-6
memory_bandwidth: 2.7TB  # of 3.35 TB/s
rates:
  bf16: &half
    peak: 989e12
    products: {256: 65e12, 1024: 380e12, 2048: 550e12, 4096: 620e12}
    kernels: {attention: 0.7, slow: 0.005}
  fp16: *half
  tf32:
    peak: 495e12
    products: {256: 35e12, 1024: 190e12, 2048: 275e12, 4096: 310e12}
    kernels: {attention: 0.05}
  fp32:
    peak: 67e12
    products: {256: 16e12, 1024: 46e12, 4096: 54e12}
    kernels: {attention: 0.3}
links:
  node: {latency: 4e-6, bandwidth: 360GB}  # NVLink, of 450 GB/s each way
  network: {latency: 1e-5, bandwidth: 45GB}  # of 400 Gb/s for each GPU
  host: {latency: 1e-5, bandwidth: 45GB}  # PCIe, of 64 GB/s each way
  disk: {latency: 1e-4, bandwidth: 2GB}
