"""What surrounds the modules, and is not needed to understand them.

validation          argument checks
module_tree         a module's children and buffers, by name
module_state        saving, loading and moving a module's parameters and buffers
module_repr         printing a module
hooks               forward hooks
layer_bases         PyTorch's further options and methods for the layers of layers.py
packed              PackedSequence
projection          the cell of an LSTM with `proj_size`
"""
