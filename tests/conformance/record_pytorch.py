"""Record PyTorch's results in pytorch.npz. Run this after changing cases.py or programs/:

python tests/conformance/record_pytorch.py
"""

import cases
import numpy as np
import torch
from torch.nn.utils.rnn import pack_padded_sequence, pad_packed_sequence


class PyTorch(cases.Library):
    def __init__(self, case, dtype):
        super().__init__(torch, case, dtype, device="cpu")

    def run_padded(self, layer, x, state, lengths):
        packed = pack_padded_sequence(x, lengths, layer.batch_first, enforce_sorted=False)
        output, state = layer(packed, state)
        return pad_packed_sequence(output, layer.batch_first, total_length=cases.T)[0], state


def main():
    torch.set_num_threads(1)
    results = {}
    for name, case in cases.CASES.items():
        outputs = case(PyTorch(name, "float64"))
        results[name] = {key: value.detach().numpy() for key, value in outputs.items()}
    for name in cases.PROGRAMS:
        metrics, output = cases.run_program(name, PyTorch(name, "float32"))
        results[name] = {"numbers": np.array(metrics)}
        print(f"{name}: {output!r}")
    cases.write_record(results)
    print(f"Recorded {len(results)} cases from PyTorch {torch.__version__}")


if __name__ == "__main__":
    main()
