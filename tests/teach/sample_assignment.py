"""The files of a small assignment, which is worth 1 + 2 + 4 points."""

SOLUTION = """\
import numpy as np


def step(x, h):
    ### BEGIN SOLUTION
    return np.tanh(x + h)  # SECRET
    ### END SOLUTION


def run(xs, h):
    ### BEGIN SOLUTION
    return np.array([h := step(x, h) for x in xs])
    ### END SOLUTION


def double(x):
    ### BEGIN SOLUTION
    return 2 * x
    ### END SOLUTION
"""
CHECKS = '''\
from solution import double, run, step

from tinyrnn.teach import compare, generator, points


@points(1, seconds=2)
def test_step():
    compare(step, *generator().normal(size=(2, 2, 3)))


@points(2)
def test_run():
    """=All steps"""
    compare(run, generator().normal(size=(4, 2, 3)), generator().normal(size=(2, 3)))


### BEGIN HIDDEN TESTS
@points(4)
def test_double():
    assert double(21) == 42  # SECRET
### END HIDDEN TESTS
'''
MISTAKES = """\
from tinyrnn.teach import Mistake

MISTAKES = [Mistake("h is ignored", {"x + h)  #": "x + 0 * h)  # SECRET"})]
"""


def replace_step(body):
    return SOLUTION.replace("return np.tanh(x + h)", body)


def write_files(directory, contents):
    for name, content in contents.items():
        (path := directory / name).parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(content if isinstance(content, bytes) else content.encode())
    return directory
