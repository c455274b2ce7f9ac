"""The fitted extractor of `stroke-net`, and its stored state."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import NamedTuple, Self, override

import numpy as np
import torch
from torch import Tensor, nn

from bench import hardware
from bench.interfaces import (
    Context,
    Differences,
    Extractor,
    Features,
    FloatArray,
    GrayscaleImage,
    ImageSequence,
    StateDict,
    get_substate,
)

from ..stroke.extractor import StrokeExtractor, mark_points
from ..stroke.layout import POINT_COUNT, VECTOR_DIM
from .cues import Cue, create_cue
from .frozen import FrozenFeatures, build_record, extract_frozen_features
from .fusion import Fusion
from .matching import Embedding, PairCosts, compute_point_costs
from .preprocessing import CueInputs, Preprocessing
from .random_forgery import RandomForgeryCheck

BATCH_SIZE = 32
PAIR_BATCH_SIZE = 48  # the cost matrix then fits in the CPU cache


class StrokeNetFeatures(NamedTuple):
    """The columns that `stroke-net` appends to the vector of `stroke`."""

    novelty: FloatArray  # [images, 2]: the distance from the learning images
    cues: FloatArray  # [images, dim]: the concatenated features of all cues


class LearnedCues:
    """The `cues` by name and the `preprocessing` of their inputs, on the hardware of `context`."""

    def __init__(
        self, preprocessing: Preprocessing, cues: Mapping[str, Cue], context: Context
    ) -> None:
        self.preprocessing, self.cues, self.hardware = preprocessing, cues, hardware.select(context)
        self.modules = nn.ModuleDict(cues).to(self.hardware.device).eval()
        self._feature_sizes = [
            2 + cue.comparison.dim * (POINT_COUNT if "positions" in cue.input_names else 1)
            for cue in cues.values()
        ]

    @torch.inference_mode()
    def compute_features(self, inputs: CueInputs) -> FloatArray:
        """Return the concatenated features of all cues for each row of `inputs`."""
        self.modules.eval()
        outputs = []
        for cue in self.cues.values():
            tensors = (self._to_tensor(getattr(inputs, name)) for name in cue.input_names)
            batches = zip(*(tensor.split(BATCH_SIZE) for tensor in tensors), strict=True)
            with self.hardware.autocast():
                outputs.append(torch.cat([cue(*batch) for batch in batches]))
        return torch.cat(outputs, dim=1).float().cpu().numpy()

    @torch.inference_mode()
    def compute_costs(self, references: FloatArray, queries: FloatArray) -> PairCosts:
        """Return the costs of all pairs of `references` and `queries`, from `compute_features`."""
        is_cpu = self.hardware.device.type == "cpu"
        batch_size = max(1, PAIR_BATCH_SIZE * (1 if is_cpu else 100) // len(references))
        parts = self._split_by_cue(references), self._split_by_cue(queries)
        costs = []
        for cue, first, second in zip(self.cues.values(), *parts, strict=True):
            batches = (cue.comparison(first, batch) for batch in second.split(batch_size))
            costs.append(torch.cat(list(map(torch.stack, batches)), dim=2))
        return PairCosts(*torch.stack(costs, dim=1).cpu().numpy())

    @torch.inference_mode()
    def compute_query_costs(self, queries: FloatArray) -> FloatArray:
        """Return the term of the total cost that depends on the query alone, as [cues, queries]."""
        parts = zip(self.cues.values(), self._split_by_cue(queries), strict=True)
        costs = [cue.comparison.compute_image_costs(part)[1] for cue, part in parts]
        return torch.stack(costs).cpu().numpy()

    @torch.inference_mode()
    def sum_point_costs(self, pair: FloatArray) -> FloatArray:
        """Sum the cues' mean-normalised point costs for an image `pair`, as [2, POINT_COUNT]."""
        total = np.zeros((2, POINT_COUNT))
        for cue, features in zip(self.cues.values(), self._split_by_cue(pair), strict=True):
            if "positions" in cue.input_names:
                points = Embedding.from_features(features, cue.comparison.dim).points
                costs = torch.cat(compute_point_costs(points[:1], points[1:]))[:, 0].cpu().numpy()
                total += costs / max(costs.mean(), 1e-6)
        return total

    def _split_by_cue(self, features: FloatArray) -> Sequence[Tensor]:
        return torch.split(self._to_tensor(features), self._feature_sizes, dim=1)

    def _to_tensor(self, array: np.ndarray) -> Tensor:
        return torch.tensor(array, device=self.hardware.device)


@dataclass(frozen=True)
class StrokeNetExtractor(Extractor):
    """Extends the vectors of `stroke`, and holds what `stroke-fusion` needs to score them."""

    stroke: StrokeExtractor
    learned: LearnedCues
    fusion: Fusion
    random_forgery_check: RandomForgeryCheck | None  # None in models of release 0.1.0

    @override
    def extract(self, images: ImageSequence) -> Features:
        return images.map_blocks(
            lambda block: self._build_vectors(extract_frozen_features(self.stroke, block))
        )[np.newaxis]

    def _build_vectors(self, frozen: FrozenFeatures) -> FloatArray:
        inputs = self.learned.preprocessing.prepare_inputs(frozen)
        novelty = self.learned.preprocessing.compute_novelty(frozen, inputs.components)
        parts = [frozen["vector"], novelty, self.learned.compute_features(inputs)]
        return np.concatenate(parts, axis=1, dtype=np.float32)

    def unpack_vectors(self, vectors: FloatArray) -> StrokeNetFeatures:
        """Split `vectors`, of shape [images, dim], into views."""
        appended = vectors[:, VECTOR_DIM:]
        return StrokeNetFeatures(appended[:, :2], appended[:, 2:])

    @override
    def differences(self, references: ImageSequence, query: GrayscaleImage) -> Differences:
        analyses = [self.stroke.analyse_image(image) for image in (*references, query)]
        frozen = np.concatenate(list(map(build_record, analyses)))
        cues = self.unpack_vectors(self._build_vectors(frozen)).cues
        costs = self.learned.compute_costs(cues[:-1], cues[-1:]).total[..., 0]
        nearest = int((self.fusion.weights[1:] @ costs).argmin())
        return mark_points(analyses, nearest, *self.learned.sum_point_costs(cues[[nearest, -1]]))

    @override
    def parameter_count(self) -> int:
        learned_count = sum(weights.numel() for weights in self.learned.modules.parameters())
        return self.stroke.parameter_count() + learned_count

    @override
    def state(self) -> StateDict:
        preprocessing, fusion = self.learned.preprocessing, self.fusion
        state = {f"resnet/{key}": array for key, array in self.stroke.state().items()} | {
            "preparation/mean": preprocessing.mean,
            "preparation/projection": preprocessing.projection,
            "preparation/canvas": preprocessing.canvas_size,
            "preparation/canvas_scale": preprocessing.canvas_scale,
            "preparation/texture_whitening": preprocessing.texture_whitening,
            "fusion/weights": fusion.weights,
            "fusion/usual_novelty": fusion.median_novelty,
            "fusion/counts": fusion.reference_counts,
            "fusion/thresholds": fusion.thresholds,
        }
        if check := self.random_forgery_check:
            state["strangers/cue_weights"] = check.cue_weights
            state["strangers/counts"] = check.reference_counts
            state["strangers/limits"] = check.thresholds
        for key, tensor in self.learned.modules.state_dict().items():
            state[f"cues/{key}"] = np.atleast_1d(tensor.cpu().numpy())  # no stored array is 0-d
        return state

    @classmethod
    def from_state(
        cls, stroke: StrokeExtractor, cue_names: Sequence[str], state: StateDict, context: Context
    ) -> Self:
        """Rebuild the cues `cue_names` from `state`, on the hardware of `context`."""
        state = _migrate_state(state, cue_names)
        preprocessing = Preprocessing(
            mean=state["preparation/mean"],
            projection=state["preparation/projection"],
            canvas_size=state["preparation/canvas"],
            canvas_scale=state["preparation/canvas_scale"],
            texture_whitening=state["preparation/texture_whitening"],
        )
        cues = {name: create_cue(name, preprocessing.projection.shape[1]) for name in cue_names}
        learned = LearnedCues(preprocessing, cues, context)
        weights = {key: torch.tensor(value) for key, value in get_substate(state, "cues").items()}
        learned.modules.load_state_dict(weights)
        part = get_substate(state, "fusion")
        fusion = Fusion(part["weights"], part["usual_novelty"], part["counts"], part["thresholds"])
        check = None
        if part := get_substate(state, "strangers"):
            check = RandomForgeryCheck(part["cue_weights"], part["counts"], part["limits"])
        return cls(stroke, learned, fusion, check)


def _migrate_state(state: StateDict, cue_names: Sequence[str]) -> StateDict:
    """Rename the keys of release 0.1.0, and add the factors that were implicitly 1 in it."""
    gains = (f"cues/{name}.comparison.image_gain" for name in cue_names)
    renamed = {
        key.replace("drift.judge.", "drift.head.").replace("strangeness", "novelty"): value
        for key, value in state.items()
    }
    return dict.fromkeys(["preparation/canvas_scale", *gains], np.ones(1)) | renamed
