"""Find the units that track a property of the text.

Among a thousand units, some will match anything by chance. So units are ranked on the first half of
the text and scored on the second, and the same search is run on a model that was never trained.
"""

from __future__ import annotations

from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from tinyrnn import lm, manual_seed
from tinyrnn.files import FilePath
from tinyrnn.lm.checkpoints import preserve_rng_state
from tinyrnn.lm.progress import make_bar
from tinyrnn.lm.text import normalise_text
from tinyrnn.views.properties import compute_properties
from tinyrnn.views.reading import BATCH_SIZE, Tokens, Unit, iterate_activations, list_units

SEGMENT_LENGTH = 1500  # tokens; a long text is sampled in BATCH_SIZE evenly spaced segments
MIN_MINORITY_COUNT = 10  # tokens in each half that must differ from the median


class Score(NamedTuple):
    """Correlations with the property. 1 is perfect, and `sign` is -1 for an inverse one."""

    unit: Unit
    sign: int
    chosen: float  # on the first half, which ranked the units
    held_out: float  # on the second half, with the sign from the first


@dataclass
class Finding:
    property: str
    ranking: list[Score]  # every unit, the best first
    untrained: float  # the held-out score of an untrained model's best unit

    def __repr__(self) -> str:
        best_score = self.ranking[0]
        return (
            f"{self.property}: {best_score.held_out:.2f} "
            f"(untrained {self.untrained:.2f}), {best_score.unit}"
        )


def find_cells(
    model: FilePath | lm.LanguageModel,
    text: str,
    patterns: str | Iterable[str] = (),
    *,
    backend: str = "auto",
) -> list[Finding]:
    """Rank every unit for each property that the text has, and each regular expression.

    The findings are sorted by how much training has raised the score.
    """
    model = lm.load(model, backend)
    tokens = Tokens(model, normalise_text(text))
    return search_units(model, tokens, compute_targets(tokens, patterns))


def compute_targets(tokens: Tokens, patterns: str | Iterable[str]) -> dict[str, Any]:
    """Return the value of each property at each token."""
    properties = compute_properties(
        tokens.text, [patterns] if isinstance(patterns, str) else patterns
    )
    return {name: values[tokens.ends - 1] for name, values in properties.items()}


def search_units(
    model: lm.LanguageModel, tokens: Tokens, targets: dict[str, Any], progress: bool = False
) -> list[Finding]:
    token_count = len(tokens.ids)
    edges = np.linspace(
        0, token_count, 2 * min(BATCH_SIZE // 2, 1 + token_count // 1000) + 1
    ).astype(int)
    segments = [(a, min(b, a + SEGMENT_LENGTH)) for a, b in zip(edges, edges[1:].tolist())]
    split_index = edges[len(edges) // 2]
    sampled_indices = np.concatenate([np.arange(*segment) for segment in segments])

    names = []
    for name, values in targets.items():
        halves = (
            values[sampled_indices[sampled_indices < split_index]],
            values[sampled_indices[sampled_indices >= split_index]],
        )
        if all(
            (half != np.median(half.astype(float))).sum() >= MIN_MINORITY_COUNT for half in halves
        ):
            names.append(name)
        elif name.startswith("matches "):
            raise ValueError(
                f"too little of the text {name}, or too much: each half needs "
                f"{MIN_MINORITY_COUNT} tokens inside a match and as many outside"
            )
    if not names:
        return []
    with preserve_rng_state():
        manual_seed(model.settings.seed)
        untrained = lm.LanguageModel(model.vocabulary, model.settings).to(model.backend)

    def compute_correlations(model: lm.LanguageModel, label: str) -> Any:
        """Return Pearson correlations [2 halves, properties, units], from running sums."""
        sums = np.zeros((2, 2, len(names) + 1, len(units) + 1))
        windows = iterate_activations(model, tokens.ids, segments)
        for indices, values, _ in (
            make_bar(windows, desc=label, leave=False) if progress else windows
        ):
            for half, in_half in enumerate((indices < split_index, indices >= split_index)):
                # With a column of ones, the matrix multiplication also sums x and y.
                ones = np.ones(in_half.sum())
                y = np.column_stack([*(targets[name][indices[in_half]] for name in names), ones])
                x = np.column_stack([values[in_half], ones])
                sums[half, 0] += y.T @ x
                sums[half, 1, -1] += (x * x).sum(axis=0)
                sums[half, 1, :-1, -1] += (y * y).sum(axis=0)[:-1]
        means, squares = (sums / sums[:, :1, -1:, -1:]).swapaxes(0, 1)
        mean_x, mean_y = means[:, -1:, :-1], means[:, :-1, -1:]
        variance_product = (squares[:, -1:, :-1] - mean_x**2) * (squares[:, :-1, -1:] - mean_y**2)
        return (means[:, :-1, :-1] - mean_x * mean_y) / np.sqrt(np.maximum(variance_product, 1e-12))

    def rank_units(first: Any, second: Any) -> list[Score]:
        signs = np.where(first < 0, -1, 1)
        scores = map(Score, units, signs.tolist(), abs(first).tolist(), (signs * second).tolist())
        return sorted(scores, key=lambda score: -score.chosen)

    units = list_units(model)
    trained, baseline = (
        compute_correlations(model, "reading"),
        compute_correlations(untrained, "reading untrained"),
    )
    findings = [
        Finding(name, rank_units(*trained[:, k]), rank_units(*baseline[:, k])[0].held_out)
        for k, name in enumerate(names)
    ]
    return sorted(
        findings, key=lambda finding: max(0, finding.untrained) - finding.ranking[0].chosen
    )
