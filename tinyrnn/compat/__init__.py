"""PyTorch's wider API, composed from the engine's primitives. It is not on the reading path.

`tinyrnn`, `tinyrnn.nn` and the other public modules re-export these names under PyTorch's paths.
docs/pytorch.md lists the differences.
"""
