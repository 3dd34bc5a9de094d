"""Mutation testing. `python mutations.py ASSIGNMENT [COUNT]` lists the undetected mutants."""

import ast
import copy
import random
import sys

from tinyrnn.teach.assignment import Assignment
from tinyrnn.teach.grading import grade_source
from tinyrnn.teach.markers import find_regions

REPLACEMENTS = {ast.Add: ast.Sub, ast.Sub: ast.Add, ast.Mult: ast.Div, ast.Div: ast.Mult}
REPLACEMENTS |= {ast.MatMult: ast.Mult, ast.Pow: ast.Mult, ast.FloorDiv: ast.Mult}
REPLACEMENTS |= {ast.Lt: ast.LtE, ast.LtE: ast.Lt, ast.Gt: ast.GtE, ast.GtE: ast.Gt}
REPLACEMENTS |= {ast.Eq: ast.NotEq, ast.NotEq: ast.Eq}


def copy_node(node, **fields):
    node = copy.copy(node)
    vars(node).update(fields)
    return node


def iterate_variants(node):
    """Yield `node` with another operator, index or constant, or with a term removed."""
    if isinstance(node, ast.BinOp | ast.AugAssign) and type(node.op) in REPLACEMENTS:
        yield copy_node(node, op=REPLACEMENTS[type(node.op)]())
    if isinstance(node, ast.BinOp):
        yield from (node.left, node.right)
    if isinstance(node, ast.AugAssign):
        yield ast.Assign([node.target], node.value, lineno=0)
    if isinstance(node, ast.UnaryOp):
        yield node.operand
    if isinstance(node, ast.Attribute) and node.attr == "T":
        yield node.value
    if isinstance(node, ast.Compare) and type(node.ops[0]) in REPLACEMENTS:
        yield copy_node(node, ops=[REPLACEMENTS[type(node.ops[0])](), *node.ops[1:]])
    if isinstance(node, ast.Constant) and isinstance(node.value, int | float):
        yield ast.Constant(not node.value if isinstance(node.value, bool) else node.value + 1)
    if isinstance(node, ast.Subscript) and isinstance(node.slice, ast.Name):
        yield copy_node(node, slice=ast.BinOp(node.slice, ast.Sub(), ast.Constant(1)))


def make_mutants(source):
    """Return (description, source) pairs, in a fixed random order."""
    solution_lines = {
        n
        for _, first_line, last_line in find_regions(source, "")
        for n in range(first_line, last_line)
    }
    lines, mutants = source.encode().splitlines(keepends=True), []
    for node in ast.walk(ast.parse(source)):
        for variant in (
            iterate_variants(node) if getattr(node, "lineno", 0) in solution_lines else ()
        ):
            prefix = b"".join(lines[: node.lineno - 1]) + lines[node.lineno - 1][: node.col_offset]
            suffix = lines[node.end_lineno - 1][node.end_col_offset :] + b"".join(
                lines[node.end_lineno :]
            )
            text = (
                ast.unparse(variant)
                if isinstance(variant, ast.stmt)
                else f"({ast.unparse(variant)})"
            )
            description = f"line {node.lineno}: {ast.unparse(node)}  ->  {text}"
            mutants.append((description, prefix.decode() + text + suffix.decode()))
    random.Random(0).shuffle(mutants)
    return mutants


def find_surviving_mutants(directory, count):
    """Return the mutants that lose no points, and the number of mutants tested."""
    assignment = Assignment(directory)
    mutants, survivors = make_mutants(assignment.source)[:count], []
    for description, source in mutants:
        tests = grade_source(assignment, source)["tests"]
        if all(test["score"] == test["max_score"] for test in tests):
            survivors.append(description)
    return survivors, len(mutants)


if __name__ == "__main__":
    survivors, count = find_surviving_mutants(sys.argv[1], int(sys.argv[2]) if sys.argv[2:] else 60)
    print(*survivors, f"{count - len(survivors)} of {count} mutations lost points", sep="\n")
