"""The model card: a Markdown description of a saved model."""

import re

from ..io.text import replace_control_characters
from ..model_format.operating_point import OperatingPoint
from ..model_format.schema import ModelDefinition, ModelRates
from ..results.labels import strip_absolute_paths

RATE_TITLES = {"frr": "FRR", "far_skilled": "FAR, skilled", "far_random": "FAR, random"}
LIMITS = (
    "The rates come from the writers who set the thresholds, so they are slightly optimistic.",
    "They describe only that data's scripts, pens, scanners and forgers. For other scans, run "
    "`bench calibrate`.",
    "A verdict supports a person's decision, and does not prove authorship.",
    "The model holds no scan, but it holds writers' names and features of their signatures. "
    "Share it only as the terms of its data and pretrained weights allow.",
)


def format_model_card(definition: ModelDefinition, rates: ModelRates) -> str:
    """Return the card of the model with this `definition` and these `rates`."""
    method, points = definition.method, rates.operating_points
    training_dataset = definition.training_dataset or rates.dataset
    training = _format_code(training_dataset.label)
    if writer_count := len(definition.learned_writers):
        training += f", {len(definition.learned_image_hashes):,} images of {writer_count:,} writers"
    facts = {
        "Method": _format_code(method.selector),
        "Method's file, to pass as `--method`": _format_code(method.file_name or ""),
        "Verifier": _format_code(definition.verifier.selector),
        "Pretrained weights": _format_code(method.pretraining) or "none declared",
        "Training data": training,
        "Seed": str(definition.seed),
    }
    limits = list(LIMITS)
    if training_dataset.is_synthetic or rates.dataset.is_synthetic:
        limits.insert(0, "It was trained or calibrated on synthetic signatures, not on real ones.")
    if all(point.far_skilled is None for point in points):
        limits.insert(0, "Its data had no skilled forgeries, so it may accept many of them.")
    lines = [
        "# Signature verification model\n",
        *(f"- {name}: {value}" for name, value in facts.items() if value),
        "\n## Thresholds and error rates\n",
        f"Measured on held-out writers of {_format_code(rates.dataset.label)}. A score at or above "
        "the threshold is accepted. Rates are in percent, with 95% intervals over writers.\n",
        f"| References | Writers | Threshold | {' | '.join(RATE_TITLES.values())} |",
        "|--:" * (3 + len(RATE_TITLES)) + "|",
        *map(_format_row, points),
        "\n## Limits\n",
        *(f"- {limit}" for limit in limits),
    ]
    return "\n".join(lines) + "\n"


def _format_row(point: OperatingPoint) -> str:
    cells = [str(point.references), str(point.writers), f"{point.threshold:.4g}"]
    for name in RATE_TITLES:
        rate, interval = getattr(point, name), point.intervals.get(name)
        cells.append("not measured" if rate is None else f"{rate:.2f}")
        if interval:
            cells[-1] += f" ({interval[0]:.2f} to {interval[1]:.2f})"
    return f"| {' | '.join(cells)} |"


def _format_code(text: str) -> str:
    """Return `text` without absolute paths, as a code span, in which Markdown has no markup."""
    text = " ".join(replace_control_characters(strip_absolute_paths(text)).split())
    fence = "`" + max(re.findall("`+", text), key=len, default="")
    padding = " " * ("`" in text)
    return text and f"{fence}{padding}{text}{padding}{fence}"
