"""tinyrnn's built-in backends. The core loads each by name; see tinyrnn/backend.py.

reference.py   "numpy": the core's own code on NumPy arrays
cpu/           "numba": compiled vector code on a pool of threads
cuda/          "cupy": NVIDIA GPUs
compiler/      traces cells and optimizers into the programs that those two compile
"""
