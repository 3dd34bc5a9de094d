"""The code that Numba compiles. It is imported only on a miss in the disk cache.

It is C-style Python: pointers, integers and SIMD vectors, with no allocation or exceptions. So the
machine code is self-contained and runs without Numba's runtime. (A `range` raises if its step is 0,
so every step is a constant.)

A *kernel* is called as `kernel(phase, thread_index, thread_count, ...)` for each thread index in
each phase. There is a barrier between consecutive phases.
"""
