"""What every algorithm runs on: compiled kernels, SIMD, threads and the communicator."""
