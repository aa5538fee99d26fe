"""The program in the gpu-check bundle, which tests and times tutti on a machine's GPUs."""
