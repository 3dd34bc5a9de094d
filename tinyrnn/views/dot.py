"""A list of boxes in Graphviz's DOT language."""

from __future__ import annotations

import html
import itertools
from collections.abc import Container, Iterator

from tinyrnn.views.boxes import Box

FILL_COLORS = {
    "leaf": "#fde9c4",
    "constant": "#f2f2f2",
    "operation": "#dcebf7",
    "layer": "#cdeee2",
    "summary": "#ffffff",
}
GRADIENT_COLOR = "#a63d00"
BACKWARD_STYLE = f'color="{GRADIENT_COLOR}" fontcolor="{GRADIENT_COLOR}" style=dashed'
MAX_LINE_LENGTH = 29  # characters in a box
TABLE = '<table border="0" cellspacing="0" cellpadding="{}">{}</table>'


def render_dot(boxes: list[Box]) -> str:
    """With an unrolled layer, time runs to the right and the forward pass runs upward."""
    rows: dict[str, list[Box]] = {}
    for box in boxes:
        if box.row:
            rows.setdefault(box.row, []).append(box)
    loss_name = boxes[-1].name if any(box.backward_labels for box in boxes) else ""

    # The leaves that a row shares go in a table below the graph, with no arrow to each time step.
    tables = {
        tuple(p for p in box.parameters if p.shape and not p.inputs): box.operation for box in boxes
    }
    operands = {source for box in boxes for source in _get_inputs(box)}
    tabulated = {parameter for parameters in tables for parameter in parameters}
    ids = {box: f"box{n}" for n, box in enumerate(boxes) if box in operands or box not in tabulated}

    lines = [
        f"digraph {{ nslimit=5 {'rankdir=BT nodesep=0.22' if rows else 'nodesep=0.3'} ranksep=0.3",
        'node [shape=box style="filled,rounded" fontname=Helvetica fontsize=11 color=gray50]',
        "edge [color=gray30 arrowsize=0.7 fontname=Helvetica fontsize=10]",
    ]
    for box, box_id in ids.items():
        group = f" group=time{box.column}" * bool(box.row)
        label = _render_label(box, ids, loss_name)
        lines.append(f'{box_id} [label=<{label}> fillcolor="{FILL_COLORS[box.kind]}"{group}]')
        for source in _get_inputs(box) + [p for p in box.parameters if p not in tabulated]:
            if source in ids and not (box.row and source.row == box.row):
                text = "<br/>".join(f" {_escape(x)}" for x in box.backward_labels.get(source, []))
                spacer = ' [label="   "]' * bool(text)  # separates it from the backward arrow
                lines.append(f"{ids[source]} -> {box_id}{spacer}")
                if loss_name and (source.gradient or (source.kind == "summary" and source.inputs)):
                    style = BACKWARD_STYLE + f" label=<{text}>" * bool(text)
                    lines.append(f"{ids[source]} -> {box_id} [dir=back {style}]")
        if box.loop_label:
            lines.append(f'{box_id} -> {box_id} [label=" {box.loop_label}"]')
    for row in rows.values():
        lines += _render_row(sorted(row, key=lambda box: box.column), ids)
    if rows:
        caption = _render_caption(tables, loss_name, any(box.extra_states for box in boxes))
        lines.append(f"label=<{caption}> fontname=Helvetica fontsize=11")
    return "\n".join([*lines, "}"])


def _get_inputs(box: Box) -> list[Box]:
    return [source for state_box in (box, *box.extra_states) for source in state_box.inputs]


def _render_row(row: list[Box], ids: dict[Box, str]) -> Iterator[str]:
    """The arrows between time steps. Each is declared left to right, which fixes their order."""
    members = [ids[box] for box in row]
    for left, right in itertools.pairwise(row):
        is_reverse = right in left.inputs
        source, target = (right, left) if is_reverse else (left, right)
        style = f"dir={'back' if is_reverse else 'forward'}"
        yield f"{ids[left]} -> {ids[right]} [{style if source in target.inputs else 'style=invis'}]"
        # Graphviz misplaces a node with no arrow from the rank below, so add an invisible one.
        anchor_style = "[style=invis weight=0]"
        if source in target.inputs and not source.operation and source.kind != "summary":
            yield f"{ids[target.inputs[0]]} -> {ids[source]} {anchor_style}"
        if labels := target.backward_labels.get(source):
            # The label is a node: Graphviz may fail to route a labelled arrow within a rank.
            text = "<br/>".join(map(_escape, labels)).replace(", ", ",<br/>")
            label_id = f"{ids[left]}_gradient"
            label_style = f'style=solid penwidth=0 fontsize=10 fontcolor="{GRADIENT_COLOR}"'
            yield f"{label_id} [label=<{text}> margin=0.06 width=0 height=0 {label_style}]"
            members.append(label_id)
            yield f"{ids[target.inputs[0]]} -> {label_id} {anchor_style}"
            left_end, right_end = ("none", "forward") if is_reverse else ("back", "none")
            yield f"{ids[left]} -> {label_id} [dir={left_end} {BACKWARD_STYLE}]"
            yield f"{label_id} -> {ids[right]} [dir={right_end} {BACKWARD_STYLE}]"
    yield f"{{ rank=same {' '.join(members)} }}"


def _render_label(box: Box, drawn_boxes: Container[Box], loss_name: str) -> str:
    if box.kind == "summary":
        return _escape(f"… {box.definition}")
    sections = [
        "".join(
            f"<tr><td>{line}</td></tr>" for line in _render_lines(state_box, drawn_boxes, loss_name)
        )
        for state_box in (box, *box.extra_states)
    ]
    return TABLE.format(1, "<hr/>".join(sections))


def _render_lines(box: Box, drawn_boxes: Container[Box], loss_name: str) -> list[str]:
    expression = box.definition or box.operation
    if any(source not in drawn_boxes for source in box.inputs):  # a number has no box of its own
        names = [source.name for source in box.inputs]
        expression += f"({', '.join(names if len(names) <= 3 else [names[0], '…'])})"
    title = " = ".join(filter(None, [box.name, expression]))
    details = [*box.note.split(", "), f"shape {box.shape}" * (box.shape != "()")]
    lines = [f"<b>{_escape(title or ' ')}</b>", *map(_escape, _join_if_short(details, ", "))]
    lines.append(_escape(box.value))
    if box.gradient:
        prefix = f"∂{loss_name}/∂{box.name} =" if loss_name else "grad"
        lines += map(_color_gradient, _join_if_short([prefix, box.gradient], " "))
    return lines


def _join_if_short(fragments: list[str], separator: str) -> list[str]:
    fragments = list(filter(None, fragments))
    line = separator.join(fragments)
    return [line] if 0 < len(line) <= MAX_LINE_LENGTH else fragments


def _render_caption(
    tables: dict[tuple[Box, ...], str], loss_name: str, has_cell_state: bool
) -> str:
    cells = [_render_parameters(operation, boxes) for boxes, operation in tables.items() if boxes]
    rows = ['<td colspan="2"> </td>']
    rows += ["".join(cells[index : index + 2]) for index in range(0, len(cells), 2)]
    if loss_name:
        legend = [
            "Dashed arrows are the backward pass. "
            f"∂{loss_name}/∂h_t is the sum of the gradients on the dashed arrows that enter h_t."
        ]
        if has_cell_state:
            legend.append(f"∂{loss_name}/∂c_t also includes the path from c_t to h_t, in the box.")
        rows += [f'<td colspan="2">{_color_gradient(line)}</td>' for line in legend]
    return TABLE.format(4, "".join(f"<tr>{row}</tr>" for row in rows))


def _render_parameters(operation: str, parameters: tuple[Box, ...]) -> str:
    title = f"<b>Parameters of {_escape(operation)}</b>, shared by every time step"
    rows = [f'<td colspan="4">{title}</td>']
    for box in parameters:
        cells = [f"<b>{_escape(box.name or ' ')}</b>", box.shape, _escape(box.value)]
        cells += [_color_gradient(f"grad {box.gradient}")] * bool(box.gradient)
        rows.append("".join(f'<td align="left">{cell}  </td>' for cell in cells))
    body = "".join(f"<tr>{row}</tr>" for row in rows)
    table = f'<table border="0" cellspacing="3" bgcolor="{FILL_COLORS["leaf"]}">{body}</table>'
    return f'<td valign="top">{table}</td>'


def _color_gradient(text: str) -> str:
    return f'<font color="{GRADIENT_COLOR}">{_escape(text)}</font>'


def _escape(text: str) -> str:
    """`text` for an HTML label, in which Graphviz interprets backslashes too."""
    printable_text = "".join(c if c.isprintable() else "\ufffd" for c in text)
    return html.escape(printable_text).replace("\\", "\\\\")
