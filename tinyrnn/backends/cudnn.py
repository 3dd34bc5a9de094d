"""`torch.backends.cudnn`. tinyrnn doesn't use cuDNN, and its kernels are always deterministic."""

enabled = deterministic = True
benchmark = allow_tf32 = False


def is_available() -> bool:
    return False
