"""From a cell's or an optimizer's `update` to a program that the CPU and CUDA backends compile.

symbols    arrays that record the operations applied to them
tracing    runs `update`, and the engine's backward pass, on symbols
purity     checks that one traced call is valid for every call
stages     orders a program's instructions around its row reductions
"""
