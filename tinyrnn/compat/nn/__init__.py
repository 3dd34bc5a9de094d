"""The rest of `torch.nn`: further layers, losses, initializers and packed sequences."""
