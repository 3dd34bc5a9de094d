"""The engine: it records a computational graph, and runs it backward to compute gradients.

Read primitives.py, tape.py and tensor.py, in that order. support/ holds what surrounds them:
argument checks, conversions, in-place writes and NumPy interoperability.
"""
