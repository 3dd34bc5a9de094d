"""`tinyrnn run` and `replace_torch`."""

import subprocess
import sys

import pytest

SCRIPT = """
import sys
import torch
import torch.functional
import torch.nn.functional as F
import torch.optim.lr_scheduler
from torch.nn.parameter import Parameter
from torch.nn.utils.rnn import pack_padded_sequence
from torch.utils.data.sampler import SubsetRandomSampler
import neighbour

if __name__ == "__main__":
    device = torch.device("cpu")
    model = torch.nn.LSTM(2, 3).to(device)
    output, _ = model(torch.LongTensor([[[1, 2]]]).float().to(device))
    print(torch.__name__, neighbour.torch is torch, output.backend)
    print(torch.zeros(1).backend, *sys.argv[1:])
    sys.exit(7)
"""


def run_python(directory, *arguments):
    command = [sys.executable, *arguments]
    return subprocess.run(command, cwd=directory, capture_output=True, text=True)


def test_a_script_runs_with_its_own_arguments_and_modules(tmp_path, backend):
    (tmp_path / "project").mkdir()
    (tmp_path / "project/main.py").write_text(SCRIPT)
    (tmp_path / "project/neighbour.py").write_text("import torch")
    options = ["--backend", backend, "project/main.py", "--backend", "x", "-h"]
    result = run_python(tmp_path, "-m", "tinyrnn", "run", *options)
    name, is_shared, _, default_backend, *arguments = result.stdout.split()
    assert (name, is_shared, default_backend) == ("tinyrnn", "True", backend), result.stderr
    assert (arguments, result.returncode) == (options[3:], 7)


@pytest.mark.parametrize(
    ("source", "message"),
    [
        ("raise ValueError('mine')", 'main.py", line 1'),
        ("import torch.onnx", "no ONNX export"),
        ("from torch.utils.tensorboard import SummaryWriter", "no TensorBoard"),
        ("import torchvision", "needs the real PyTorch"),
        ("def f(:", "SyntaxError"),
        (None, "tinyrnn: main.py: No such file"),
    ],
)
def test_an_error_is_reported_as_python_reports_it(tmp_path, source, message):
    if source is not None:
        (tmp_path / "main.py").write_text(source)
    result = run_python(tmp_path, "-m", "tinyrnn", "run", "--backend", "numpy", "main.py")
    assert result.returncode == 1 and message in result.stderr and "runpy" not in result.stderr


def test_the_notebook_line(tmp_path):
    code = "import tinyrnn; tinyrnn.replace_torch()\n" * 2 + "import torch; print(torch is tinyrnn)"
    assert run_python(tmp_path, "-c", code).stdout.split() == ["True"]
    code = "import sys, tinyrnn; sys.modules['torch'] = sys; tinyrnn.replace_torch()"
    assert "restart" in run_python(tmp_path, "-c", code).stderr
