"""`tinyrnn inspect`: one HTML file that shows what a model's cells do on a text."""

from __future__ import annotations

import base64
import json
from collections.abc import Iterable
from pathlib import Path
from typing import Any

import numpy as np

from tinyrnn import lm
from tinyrnn.files import FilePath, check_replaceable, write_atomically
from tinyrnn.lm.progress import Progress, describe_backend
from tinyrnn.lm.settings import validate_int
from tinyrnn.lm.text import DEFAULT_ENCODING, Files, check_not_input, expand_paths, load_text
from tinyrnn.lm.vocabulary import format_tokens
from tinyrnn.views.reading import Tokens, iterate_activations, list_units
from tinyrnn.views.search import Finding, compute_targets, search_units

DEFAULT_LENGTH, MAX_LENGTH = 6000, 50_000  # tokens
DEFAULT_VALUE_COUNT, MAX_VALUE_COUNT = 12_000_000, 100_000_000  # units × tokens, a byte each
PREDICTION_COUNT = 5
# Two consecutive lines of report.html that identify a report, whichever version wrote it.
REPORT_SIGNATURE = "style-src 'unsafe-inline'\">\n<title>tinyrnn inspect</title>"


def inspect(
    model: FilePath | lm.LanguageModel,
    files: Files = (),
    out: FilePath = "report.html",
    *,
    text: str | None = None,
    patterns: str | Iterable[str] = (),
    start: int | None = None,
    length: int | None = None,
    overwrite: bool = False,
    encoding: str = DEFAULT_ENCODING,
    backend: str = "auto",
    progress: bool = False,
) -> list[Finding]:
    """Write the report, and return the findings of `find_cells`.

    The page shows `length` tokens from token `start`. By default that is all of a short text, and
    of a long one a passage from the half that was not used to rank the units.
    An existing `out` is replaced only if it is a report or `overwrite` is true.
    """
    paths, log_message = expand_paths(files), Progress(progress).log_message
    _check_output(out, paths, overwrite)
    model = lm.load(model, backend)
    log_message(describe_backend(model.backend))
    text = load_text(paths, text, encoding, log_message)
    if unknown_counts := model.vocabulary.count_unknown(text):
        unknown_handling = "read as <unk>" if model.settings.tokens == "word" else "skipped"
        log_message(
            f"{unknown_handling}, not in the model's vocabulary: {format_tokens(unknown_counts)}"
        )
    tokens, units = Tokens(model, text), list_units(model)
    start, end = _select_passage(tokens, len(units), start, length)
    targets = compute_targets(tokens, patterns)
    findings = search_units(model, tokens, targets, progress)

    unit_indices, settings = {unit: n for n, unit in enumerate(units)}, model.settings
    content = _collect_activations(model, tokens, start, end, len(units)) | {
        "title": ", ".join(Path(path).name for path in paths) or "a text",
        "description": f"{settings.cell.upper()} {settings.layers} × {settings.hidden}. Showing "
        f"{model.vocabulary.unit}s {start:,} to {end:,} of {len(tokens.ids):,}.",
        "tokens": tokens.get_strings(start, end),
        "vocabulary": model.vocabulary.tokens,
        "units": [str(unit) for unit in units],
        "history": model.history,
        "findings": [
            {
                "property": finding.property,
                "untrained": round(finding.untrained, 2),
                "ranking": [
                    (unit_indices[s.unit], s.sign, round(s.held_out, 2)) for s in finding.ranking
                ],
                "targets": targets[finding.property][start:end].astype(int).tolist(),
                "binary": targets[finding.property].dtype == bool,
            }
            for finding in findings
        ],
    }
    # With no "<" in it, nothing in the data can end its <script> element or start another.
    data = json.dumps(content, separators=(",", ":")).replace("<", r"\u003c")
    page = Path(__file__).with_name("report.html").read_text("utf-8")
    _check_output(out, paths, overwrite)  # again: `out` may have been created during the search
    with write_atomically(out) as file:
        file.write(page.replace("DATA_GOES_HERE", data).encode())
    log_message(f"saved {out}")
    return findings


def _check_output(out: FilePath, input_paths: list[FilePath], overwrite: bool) -> None:
    if Path(out).suffix.lower() not in (".html", ".htm"):
        raise ValueError(f"--out must name an .html file, got '{out}'")
    check_not_input(out, input_paths)
    check_replaceable(out, REPORT_SIGNATURE, "a tinyrnn report", overwrite)


def _select_passage(
    tokens: Tokens, unit_count: int, start: int | None, length: int | None
) -> tuple[int, int]:
    token_count, max_length = len(tokens.ids), min(MAX_LENGTH, MAX_VALUE_COUNT // unit_count)
    length = (
        min(DEFAULT_LENGTH, DEFAULT_VALUE_COUNT // unit_count)
        if length is None
        else validate_int("length", length, minimum=1)
    )
    if min(length, token_count) > max_length:
        raise ValueError(
            f"--length can be at most {max_length:,} for this model, got {length:,}: "
            "a larger report renders too slowly"
        )
    if start is None:
        start = 0 if token_count <= length else min(token_count // 2, token_count - length)
        if start and "\n" in (next_tokens := tokens.get_strings(start, start + 200)):
            start += next_tokens.index("\n") + 1 if start + 200 < token_count else 0
    if validate_int("start", start, minimum=0) >= token_count:
        raise ValueError(f"--start {start} is past the end: the text has {token_count:,} tokens")
    return start, min(token_count, start + length)


def _collect_activations(
    model: lm.LanguageModel, tokens: Tokens, start: int, end: int, unit_count: int
) -> dict[str, Any]:
    """Return each unit's activation at each token, and the model's predictions there."""
    values = np.zeros((unit_count, end - start), np.int8)
    predictions: list[Any] = [None] * (end - start)  # the text's first token has nothing before it
    segments = [(a, min(a + 250, end)) for a in range(max(0, start - 1), end, 250)]
    for indices, activations, logits in iterate_activations(model, tokens.ids, segments):
        if not np.isfinite(logits).all():
            raise FloatingPointError(
                "the logits are not finite: this model's weights have diverged"
            )
        is_shown = indices >= start
        values[:, indices[is_shown] - start] = np.rint(127 * activations[is_shown].T)
        logits = logits - logits.max(axis=1, keepdims=True)
        log_p = logits - np.log(np.exp(logits).sum(axis=1, keepdims=True))
        for index, row, top_ids in zip(
            indices + 1, log_p, np.argsort(-log_p)[:, :PREDICTION_COUNT].tolist()
        ):
            if index < end:
                bits = round(float(-row[tokens.ids[index]] / np.log(2)), 2)
                predictions[index - start] = (
                    bits,
                    [(i, round(float(np.exp(row[i])), 3)) for i in top_ids],
                )
    return {"values": base64.b64encode(values.tobytes()).decode(), "predictions": predictions}
