"""Record the probe's expected values from a manually unrolled LSTM. Requires PyTorch."""

from pathlib import Path

import numpy as np
import torch

T, B, D, H, LENGTHS = 5, 3, 2, 4, [5, 2, 4]
CELLS = ["l0", "l0_reverse", "l1", "l1_reverse"]


def main():
    torch.manual_seed(0)
    weights = torch.nn.LSTM(D, H, 2, bidirectional=True).double().state_dict()
    shapes = {"x": (T, B, D), "h0": (4, B, H), "c0": (4, B, H), "grad_output": (T, B, 2 * H)}
    shapes |= {"grad_h": (4, B, H), "grad_c": (4, B, H)}
    inputs = {name: torch.randn(shape, dtype=torch.float64) for name, shape in shapes.items()}
    mask = (torch.arange(T)[:, None] < torch.tensor(LENGTHS))[..., None]
    copies = {name: w.expand(T, *w.shape).clone().requires_grad_() for name, w in weights.items()}
    step_values, x, loss, outputs = {}, inputs["x"], 0, []
    for n, cell in enumerate(CELLS):
        h, c, step_outputs = inputs["h0"][n], inputs["c0"][n], [None] * T
        for t in reversed(range(T)) if n % 2 else range(T):
            z = x[t] @ copies[f"weight_ih_{cell}"][t].T + copies[f"bias_ih_{cell}"][t]
            z = z + h @ copies[f"weight_hh_{cell}"][t].T + copies[f"bias_hh_{cell}"][t]
            i, f, g, o = z.chunk(4, 1)
            values = {"i": i.sigmoid(), "f": f.sigmoid(), "g": g.tanh(), "o": o.sigmoid()}
            values["c"] = values["f"] * c + values["i"] * values["g"]
            values["h"] = values["o"] * values["c"].tanh()
            for state in "hc":
                values[state].retain_grad()
            h, c = torch.where(mask[t], values["h"], h), torch.where(mask[t], values["c"], c)
            step_values[n, t], step_outputs[t] = values, h * mask[t]
        loss = loss + (h * inputs["grad_h"][n]).sum() + (c * inputs["grad_c"][n]).sum()
        outputs.append(torch.stack(step_outputs))
        if n % 2:
            x = torch.cat(outputs[-2:], 2)
    (loss + (x * inputs["grad_output"]).sum()).backward()

    def stack_steps(get_value):
        return torch.stack(
            [torch.stack([get_value(step_values[n, t]) for t in range(T)]) for n in range(4)]
        )

    record = inputs | weights | {f"shares.{name}": copy.grad for name, copy in copies.items()}
    record |= {
        name: stack_steps(lambda values, name=name: values[name]) * mask for name in "ifgohc"
    }
    record |= {
        f"grads.{name}": stack_steps(lambda values, name=name: values[name].grad) for name in "hc"
    }
    arrays = {name: value.detach().numpy() for name, value in record.items()}
    np.savez_compressed(Path(__file__).with_name("probe.npz"), lengths=LENGTHS, **arrays)


if __name__ == "__main__":
    main()
