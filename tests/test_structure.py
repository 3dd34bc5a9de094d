"""The source has no import cycle, and the README's reading path is as long as it says."""

import ast
import graphlib
import io
import re
import tokenize
from pathlib import Path

ROOT = Path(__file__).parents[1]


def list_modules():
    for package, directory in (("tinyrnn", "tinyrnn"), ("tinyrnn_backends", "backends")):
        for path in (ROOT / directory).rglob("*.py"):
            parts = path.relative_to(ROOT / directory).with_suffix("").parts
            yield ".".join([package, *parts]).removesuffix(".__init__"), path


def iterate_imports(node):
    """Every (module, name) that is imported at run time, inside functions too."""
    if isinstance(node, ast.Import):
        yield from ((alias.name, "") for alias in node.names)
    elif isinstance(node, ast.ImportFrom):
        yield from ((node.module, alias.name) for alias in node.names)
    elif not (isinstance(node, ast.If) and ast.unparse(node.test) == "TYPE_CHECKING"):
        for child in ast.iter_child_nodes(node):
            yield from iterate_imports(child)


def test_no_import_cycle():
    paths = dict(list_modules())
    graph = {
        module: {
            f"{source}.{name}" if f"{source}.{name}" in paths else source
            for source, name in iterate_imports(ast.parse(path.read_text("utf-8")))
        }
        & paths.keys()
        for module, path in paths.items()
    }
    order = list(graphlib.TopologicalSorter(graph).static_order())  # CycleError names a cycle
    assert order.index("tinyrnn.engine.tape") < order.index("tinyrnn.engine.tensor")


def count_code_lines(path):
    """Lines that are not blank, a comment or a docstring."""
    source, lines = path.read_text("utf-8"), set()
    for token in tokenize.generate_tokens(io.StringIO(source).readline):
        if token.string.strip() and token.type != tokenize.COMMENT:
            lines.update(range(token.start[0], token.end[0] + 1))
    for node in ast.walk(ast.parse(source)):
        if isinstance(node, ast.Expr) and isinstance(getattr(node.value, "value", None), str):
            lines.difference_update(range(node.lineno, node.end_lineno + 1))
    return len(lines)


def test_the_reading_path_has_the_size_that_the_readme_gives():
    section = (ROOT / "README.md").read_text("utf-8").split("## Reading the source")[1]
    section = section.split("\n## ")[0]
    paths = re.findall(r"\]\((tinyrnn/\S+\.py)\)", section)
    documented_line_count = int(re.search(r"about ([\d,]+) lines", section)[1].replace(",", ""))
    assert (
        abs(sum(count_code_lines(ROOT / path) for path in paths) - documented_line_count)
        < 0.05 * documented_line_count
    )
