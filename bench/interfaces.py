"""The interfaces of methods and verifiers.

    Method.fit(learning set)   -> Extractor     Extractor.extract(images) -> features
    Verifier.enrol(enrolment)  -> Scorer        Scorer(trials)            -> scores

A plugin's annotated class attributes are its parameters, set as in `name[key=value]`.
Protocols implement `bench.folds.Protocol`.
"""

import typing
from abc import ABC, abstractmethod
from annotationlib import Format, get_annotations
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping, Sequence
from dataclasses import MISSING, Field, dataclass, field, fields, is_dataclass
from pathlib import Path
from typing import (
    TYPE_CHECKING,
    Annotated,
    Any,
    ClassVar,
    Literal,
    Self,
    dataclass_transform,
    override,
)

import numpy as np
from annotated_types import Ge, Gt
from numpy.typing import NDArray

if TYPE_CHECKING:
    import pandas as pd

type GrayscaleImage = NDArray[np.uint8]  # [height, width]; upright, dark ink on light paper
type Features = NDArray[np.float32]  # [members, images, dim]; a single model has one member
type Indices = NDArray[np.intp]
type FloatArray = NDArray[np.floating[Any]]
type StateDict = dict[str, NDArray[Any]]

type PositiveInt = Annotated[int, Ge(1)]
type NonNegativeInt = Annotated[int, Ge(0)]
type PositiveFloat = Annotated[float, Gt(0)]


@dataclass_transform(frozen_default=True, kw_only_default=True)
class Plugin:
    """The base of methods, verifiers and protocols. Each subclass becomes a frozen dataclass.

    `bench list` shows the first line of a plugin's docstring.
    """

    # True if it may run in a worker process: it needs no state of the calling process, and seeds
    # torch itself if it imports it. A subclass does not inherit this declaration.
    process_safe: ClassVar[bool] = False

    @override
    def __init_subclass__(cls) -> None:
        # `dataclass` ignores an unannotated override such as `epochs = 2`: annotate it temporarily.
        annotations = get_annotations(cls, format=Format.FORWARDREF)
        inherited: dict[str, Field[Any]] = {}
        for base in reversed(cls.__mro__[1:]):
            inherited |= {f.name: f for f in fields(base)} if is_dataclass(base) else {}
        cls.__annotations__ = annotations | {
            name: Any
            for name, parameter in inherited.items()
            if name not in annotations and getattr(cls, name, MISSING) is not parameter.default
        }
        dataclass(frozen=True, kw_only=True)(cls)
        cls.__annotations__ = annotations

    def check(self) -> None:
        """Raise InputError for invalid parameters. This is called before any training."""

    def side_files(self) -> Iterable[str | Path]:
        """Return the files or directories that the plugin reads. A change invalidates its results.

        A relative path is resolved against the directory of the plugin's source file.
        """
        return ()

    def pretrained_weights(self) -> StateDict:
        """Return the arrays that the plugin downloads. A change invalidates its results."""
        return {}


def is_process_safe(instance: object) -> bool:
    """Return whether the class of `instance`, a plugin or a transform, declares `process_safe`."""
    return bool(vars(type(instance)).get("process_safe"))


class ImageSequence(typing.Protocol):
    """Grayscale images that are read lazily. File names are hidden, as they leak the labels."""

    def __len__(self) -> int: ...

    def __getitem__(self, index: int) -> GrayscaleImage: ...

    def __iter__(self) -> Iterator[GrayscaleImage]: ...

    def get_hashes(self) -> list[str]:
        """Return the pixel hash of each image."""

    def select_subset(self, indices: Sequence[int] | Indices) -> Self:
        """Return the images at `indices`, in that order."""

    def with_transform(self, transform: Callable[[GrayscaleImage], GrayscaleImage], /) -> Self:
        """Return the images with `transform`, a callable frozen dataclass, applied to each."""

    def map(
        self, function: Callable[[GrayscaleImage], NDArray[Any]], cache_as: Any = None
    ) -> NDArray[Any]:
        """Stack `function(image)` for every image, computed on all cores.

        Pass `cache_as` to cache each image's result across folds and runs. It is a frozen
        dataclass, such as the plugin, whose code and fields alone determine the result.
        """

    def map_blocks(
        self, function: Callable[[Self], NDArray[Any]], cache_as: Any = None
    ) -> NDArray[Any]:
        """Like `map`, but `function` takes a block of images and returns a row for each."""


@dataclass(frozen=True)
class LearningSet:
    """All the data that a method may be fitted on."""

    images: ImageSequence
    writers: Indices  # contiguous labels from 0; a forgery has the label of the imitated writer
    forged: NDArray[np.bool_]  # all False unless the method requests forgeries
    # Held-out writers for early stopping and model selection, if the protocol has any.
    validation: LearningSet | None = None


class Checkpoints(typing.Protocol):
    """Storage for the progress of a fit, so that it can resume after the process is killed."""

    def save(self, name: str, state: StateDict) -> None:
        """Store `state` under `name`, replacing the previous checkpoint of that name."""

    def load(self, name: str) -> StateDict | None:
        """Return the last state that an earlier attempt at this fit saved under `name`, if any."""


type Epoch = dict[str, float | None]  # "trial" (the cycle), "loss", "accuracy", and extra metrics


@dataclass
class Context:
    """The inputs of a fit other than its data: seed, requested hardware, and progress callbacks."""

    seed: int = 0
    device: str = "auto"  # as requested; `bench.hardware.select` returns the resolved device
    precision: str = "auto"  # likewise
    report_progress: Callable[[str, float], None] = lambda message, fraction_done: None
    epochs: list[Epoch] = field(default_factory=list)  # `log_epoch` appends to it
    fold: str = ""  # the fold's unique name in the results, such as `<experiment>/run01`
    checkpoints: Checkpoints | None = None
    on_epoch: Callable[[Epoch], None] = lambda epoch: None  # the harness binds `Method.on_epoch`

    def log_epoch(
        self, cycle: int, loss: float, accuracy: float | None, share_done: float, **metrics: float
    ) -> None:
        """Record an epoch for the training curves, and report the progress.

        Args:
            cycle: The training cycle, counted from 1.
            loss: The epoch's mean loss.
            accuracy: The fraction of correct predictions, if the method measures one.
            share_done: The completed fraction of the entire fit, from 0 to 1.
            **metrics: Extra values, such as `validation_eer`. Each gets a curve too.
        """
        values = {name: float(value) for name, value in metrics.items()}
        accuracy = None if accuracy is None else float(accuracy)
        self.epochs.append({"trial": cycle, "loss": float(loss), "accuracy": accuracy, **values})
        self.on_epoch(self.epochs[-1])
        parts = [f"cycle {cycle}, epoch {len(self.epochs)}, loss {loss:.3f}"]
        parts += [] if accuracy is None else [f"accuracy {accuracy:.1%}"]
        parts += [f"{name} {value:.3g}" for name, value in values.items()]
        self.report_progress(", ".join(parts), share_done)


@dataclass(frozen=True)
class Marked:
    """A signature's ink with keypoints, and the matching cost of each."""

    ink: GrayscaleImage  # bright on zero
    points: FloatArray  # [points, 2] as x, y
    costs: FloatArray


@dataclass(frozen=True)
class Differences:
    """The local differences between a query and its nearest reference."""

    nearest: int  # the index of that reference
    reference: Marked
    query: Marked


class Extractor(ABC):
    """A fitted method, including its preprocessing. It never receives a label."""

    @abstractmethod
    def extract(self, images: ImageSequence) -> Features:
        """Return the features of `images`. An image's features must not depend on the others."""

    def compare(self, references: FloatArray, queries: FloatArray) -> FloatArray:
        """Return a score for each pair `references[i]`, `queries[i]`.

        Optional, for a model that takes both images as input; the verifier `pairwise` calls it.
        The rows come from `extract`, which may return the preprocessed pixels.
        """
        raise NotImplementedError

    def state(self) -> StateDict:
        """Return the arrays from which `Method.restore` rebuilds this extractor."""
        return {}

    def parameter_count(self) -> int | None:
        """Return the number of learned weights, for the reports, or None if it is unknown."""
        return None

    def differences(self, references: ImageSequence, query: GrayscaleImage) -> Differences:
        """Locate the differences between `query` and the nearest of the `references`.

        Optional, for `bench verify --why`.
        """
        raise NotImplementedError


@dataclass(frozen=True)
class Rehearsal:
    """Runtime estimate from a sample fit. `fit_seconds(image_count)` extrapolates it."""

    extractor: Extractor  # has the speed of a fitted one; its features may be meaningless
    fit_seconds: Callable[[int], float] = lambda image_count: 0.0


@dataclass(frozen=True)
class TrainingProvenance:
    """The data that a method was fitted on before any run, and must never be tested on."""

    image_hashes: Collection[str]  # pixel hashes of the training images
    writer_image_hashes: Collection[str]  # pixel hashes of every image of their writers
    writers: Collection[str]
    dataset: str  # the name of the dataset that `writers` refers to
    sketches: FloatArray | None = None  # of `images`, to detect rescaled copies


class Method(Plugin, ABC):
    """Learns a feature extractor from the learning images and their writers."""

    # Forgeries come from writers who are never tested. If a protocol has no such writers, a
    # method with "required" does not run.
    forgeries: ClassVar[Literal["never", "optional", "required"]] = "never"
    compares_pairs: ClassVar[bool] = False  # its extractor implements `compare`
    # The maximum number of CPU threads that one fold can use. Other folds get the remaining cores.
    threads: ClassVar[int] = 8
    # True if it calls `bench.hardware.select`. An unsupported GPU is then rejected before the run.
    uses_device: ClassVar[bool] = False
    # The public sets' writers on whom its shipped weights were fitted, as in {"utsig": "1-57"}.
    # A run that would test them is rejected.
    pretrained_on: ClassVar[Mapping[str, str]] = {}
    # All that it learned from besides the learning set, for benchmark-v1: "ImageNet-1k", "none".
    training_data: ClassVar[str | None] = None
    # False if `fit` ignores the learning set. Overriding `fit` resets it to True.
    learns_from_data: ClassVar[bool] = True
    imports_features: ClassVar[bool] = False  # a run calls `import_features` instead of `fit`

    @override
    def __init_subclass__(cls) -> None:
        super().__init_subclass__()
        owner = next(base for base in cls.__mro__ if {"fit", "learns_from_data"} & set(vars(base)))
        if cls.learns_from_data is False and "learns_from_data" not in vars(owner):
            cls.learns_from_data = True

    @abstractmethod
    def fit(self, learning: LearningSet, context: Context) -> Extractor:
        """Fit on `learning`, with the seed and hardware of `context`."""

    def restore(self, state: StateDict, context: Context) -> Extractor:
        """Rebuild an extractor from its `state`, on the hardware of `context`.

        Optional. `bench train` needs it. If `fit` logs epochs, it also lets the fitted model be
        cached, so that adding a verifier needs no new training.
        """
        raise NotImplementedError

    def on_epoch(self, epoch: Epoch, context: Context) -> None:
        """Handle each logged `epoch`, for example by forwarding it to TensorBoard.

        `context.fold` names the fold, and `len(context.epochs)` is the epoch's number.
        """

    def members(self) -> int:
        """Return the ensemble size: the length of the first axis of the features."""
        return 1

    def describe_pretraining(self) -> str:
        """Return the source of the method's pretrained weights, if any, for a model card."""
        return ""

    def default_verifiers(self) -> Sequence[str]:
        """Return the selectors of the verifiers that run when the user specifies none."""
        return ("rbf-svm",)

    def declines(self, unseen_writers: bool, has_forgeries: bool) -> str | None:
        """Return the reason, if any, why the method cannot run. The report shows it in its row.

        Args:
            unseen_writers: Whether the tested writers are excluded from the learning set.
            has_forgeries: Whether the learning set of every fold has forgeries.
        """
        if self.forgeries == "required" and not has_forgeries:
            return "needs forgeries of learning-only writers, and there are none"
        return None

    def rehearse(self, sample: LearningSet, context: Context) -> Rehearsal | None:
        """Time the method on a small `sample`, for `--dry-run`. None means no measurement."""
        return None

    def preview_inputs(self, images: ImageSequence) -> Sequence[GrayscaleImage] | None:
        """Return the preprocessed `images`, for `bench show`. With None, it shows their ink."""
        return None

    def import_features(self, rows: pd.DataFrame, directories: Sequence[str]) -> Extractor:
        """Return an extractor that looks up precomputed features of the manifest `rows`.

        `directories` has the name of each source's root. Reports mark such a method as imported.
        """
        raise NotImplementedError

    def get_feature_method(self) -> Method:
        """Return the method that computes the features. Only a wrapper returns another one."""
        return self

    def prepare_inputs[T: ImageSequence](self, images: T) -> T:
        """Return `images` as the extractor receives them in a run."""
        return images

    def get_training_provenance(self) -> TrainingProvenance | None:
        """Return the data that the method was fitted on before the run, if any."""
        return None


class Descriptor(Method, Extractor):
    """A method that learns nothing: implement `describe`. Its vectors are cached per image."""

    threads = 1  # `images.map` uses all cores regardless
    learns_from_data = False

    @abstractmethod
    def describe(self, image: GrayscaleImage) -> FloatArray:
        """Return a vector of the same length for every `image`. Must be thread-safe."""

    @override
    def extract(self, images: ImageSequence) -> Features:
        vectors = images.map(lambda image: np.asarray(self.describe(image), np.float32), self)
        return vectors[np.newaxis]

    @override
    def fit(self, learning: LearningSet, context: Context) -> Extractor:
        return self

    @override
    def restore(self, state: StateDict, context: Context) -> Extractor:
        return self

    @override
    def rehearse(self, sample: LearningSet, context: Context) -> Rehearsal:
        return Rehearsal(self)


@dataclass(frozen=True)
class Enrolment:
    """All the data that a verifier may be fitted on. Every image in it is genuine.

    Under `pairs`, each reference is enrolled as a separate writer. It is also a query against its
    writer's other references.
    """

    features: Features
    writer_ids: Indices  # the writer of each row; enrolled writers are 0 .. len(references) - 1
    references: Sequence[Indices]  # each enrolled writer's rows
    negatives: Indices  # rows in random order, so any prefix is an unbiased sample
    images: ImageSequence  # one per row; a saved model stores no pixels of its negatives
    extractor: Extractor
    seed: int

    def others(self, writer: int, rows: Indices) -> Indices:
        """Return the indices into `rows` of the valid negatives for the enrolled `writer`."""
        return np.flatnonzero(self.writer_ids[rows] != writer)


@dataclass(frozen=True)
class Trials:
    """Trial i claims that image `queries[i]` was signed by the enrolled writer `writers[i]`."""

    features: Features
    images: ImageSequence
    writers: Indices
    queries: Indices

    def score_per_writer(self, score: Callable[[int, Indices], FloatArray]) -> FloatArray:
        """Call `score(writer, query_rows)` for each claimed writer. Return a score per trial."""
        scores = np.empty(len(self.writers))
        for writer, trials in group_indices(self.writers):
            scores[trials] = score(writer, self.queries[trials])
        return scores


# One score per trial, higher for more genuine. It must not depend on the other queries.
type Scorer = Callable[[Trials], FloatArray]


class Verifier(Plugin, ABC):
    """Enrols a fold's writers once, then scores trials in batches."""

    threshold: ClassVar[float | None] = None  # the minimum accepted score, if it has one

    # True if enrolling several writers together gives each the scores of being enrolled alone.
    # Only such a verifier can run under `pairs`, where one pair's reference is another's query.
    writers_are_independent: ClassVar[bool] = False
    # False if it reads only the references. A saved model then stores no other writers' features.
    uses_negatives: ClassVar[bool] = True
    # True if a score is the natural log of a likelihood ratio. Reports then add the actual Cllr.
    log_likelihood_ratios: ClassVar[bool] = False

    def get_threshold(self, reference_count: int, other_writer_count: int, /) -> float | None:
        """Return the threshold for an enrolment with negatives of `other_writer_count` writers."""
        return self.threshold

    @abstractmethod
    def enrol(self, enrolment: Enrolment) -> Scorer:
        """Fit on `enrolment`, and return the function that scores trials against it."""

    def declines(self, method: Method) -> str | None:
        """Return the reason, if any, why the verifier cannot use the features of `method`."""
        return None


def get_substate(state: StateDict, name: str) -> StateDict:
    """Return the arrays of `state` whose keys start with `{name}/`, without that prefix."""
    prefix = f"{name}/"
    return {key.removeprefix(prefix): state[key] for key in state if key.startswith(prefix)}


def score_claims(
    scorer: Scorer, features: Features, images: ImageSequence, queries: Sequence[Indices]
) -> list[FloatArray]:
    """For each enrolled writer i, score the rows `queries[i]` of `features` and `images`."""
    counts = [len(rows) for rows in queries]
    rows, query_indices = np.unique(np.concatenate(queries), return_inverse=True)
    writers = np.arange(len(queries)).repeat(counts)
    scores = scorer(Trials(features[:, rows], images.select_subset(rows), writers, query_indices))
    return np.split(scores, np.cumsum(counts)[:-1])


def group_indices(labels: Indices) -> Iterator[tuple[int, Indices]]:
    """Yield each distinct label in ascending order, with its indices in `labels`."""
    order = np.argsort(labels, kind="stable")
    distinct, starts = np.unique(labels[order], return_index=True)
    return zip(distinct.tolist(), np.split(order, starts)[1:], strict=True)
