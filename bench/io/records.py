"""Schemas of the stored JSON that describes a dataset, a plugin or a split.

Each field states its stored key, so renaming a field does not change the format. Undeclared keys
are preserved on a round trip. In a plugin's record they are the plugin's parameters.
"""

from pathlib import Path
from typing import Annotated, Any, Self

from pydantic import BaseModel, ConfigDict, Field, ValidationError

from ..errors import InputError
from .files import Record

_NOT_STORED = Field(exclude=True)  # set at load by migrations.py


def map_key(stored_key: str) -> Any:
    """Return the field metadata that stores a field under `stored_key`."""
    return Field(alias=stored_key)


def make_corrupt_result_error(file: Path) -> InputError:
    """Return the error for a result `file` that cannot be parsed."""
    return InputError(f"{file} is damaged; delete it and run again")


class StoredRecord(BaseModel):
    """A JSON object in the results directory."""

    model_config = ConfigDict(extra="allow", frozen=True, defer_build=True, validate_by_name=True)

    @classmethod
    def parse(cls, stored: object, file: Path) -> Self:
        """Validate the JSON value `stored`. The InputError for an invalid one names `file`."""
        try:
            return cls.model_validate(stored, by_name=False)
        except ValidationError:
            raise make_corrupt_result_error(file) from None

    def as_stored(self) -> Record:
        """Return the JSON object, with only the keys that were set."""
        return self.model_dump(exclude_unset=True, by_alias=True)

    def get_set_fields(self) -> Record:
        """Return the fields that were set, by their Python names."""
        return {name: value for name, value in self if name in self.model_fields_set}

    def replace(self, **changes: Any) -> Self:
        """Return a copy with the fields in `changes` replaced."""
        return self.model_copy(update=changes)


class NamedRecord(StoredRecord):
    """A dataset or a plugin."""

    name: Annotated[str, map_key("name")]
    label: Annotated[str, map_key("label")]  # the name and the non-default parameters
    hash: Annotated[str, map_key("hash")]

    def get_parameter(self, name: str) -> Any:
        """Return the value of the parameter `name`, or None if there is no such parameter."""
        return (self.model_extra or {}).get(name)


class DatasetRecord(NamedRecord):
    """The dataset of a run."""

    layout: Annotated[str, map_key("layout")]
    options: Annotated[Record, map_key("options")]  # non-default arguments of `load_dataset`
    synthetic: Annotated[bool, map_key("synthetic")]
    is_complete: Annotated[bool, map_key("whole")]  # a complete public dataset, as published
    # The public dataset, if protocols used its published split.
    edition: Annotated[str | None, map_key("edition")] = None
    image_count: Annotated[int, map_key("images")]
    skipped_files: Annotated[dict[str, str], map_key("skipped")]  # the error, by path
    cleaned_count: Annotated[int, map_key("cleaned")] = 0  # pages with removed artefacts
    excluded_duplicates: Annotated[list[str], map_key("copies")]
    retained_duplicate_count: Annotated[int, map_key("kept_copies")] = 0
    conflicts: Annotated[list[str], map_key("conflicts")]  # images with two different labels
    unused_image_counts: Annotated[dict[str, int], map_key("set_aside")]  # by kind
    shortcuts: Annotated[list[str], map_key("shortcuts")] = Field(default_factory=list)

    @property
    def pattern(self) -> str | None:
        """The user's pattern for the image paths, if any."""
        return self.layout if "{" in self.layout else None


class PluginRecord(NamedRecord):
    """A method, a verifier or a protocol with its parameters."""

    code_hash: Annotated[str, map_key("code_hash")] = ""  # excludes the parameters
    source_file: Annotated[str | None, map_key("source_file")] = None  # a user's file name


class ProtocolRecord(PluginRecord):
    """A protocol with its separate learning dataset, if any."""

    learning_data: Annotated[DatasetRecord | None, map_key("learning_data")] = None


class InputRecord(StoredRecord):
    """What a user's plugin depended on in one fold, in addition to what its hash covers."""

    base_hash: Annotated[str, map_key("base_hash")]  # of its code, parameters and declared files
    states: Annotated[dict[str, str], map_key("states")]  # see `hashing.input_states`
    location: Annotated[str, map_key("location")]  # `InputScope.location`, if a path was absolute
    probe: Annotated[list[float], map_key("probe")]  # a sketch of features, if it needs no fit
    hardware: Annotated[str, map_key("hardware")]  # a hash of the machine that computed `probe`


class VerifierRecord(PluginRecord):
    """A verifier with its values for one fold."""

    observed_inputs: Annotated[InputRecord | None, map_key("observed_inputs")] = None
    threshold: Annotated[float | None, map_key("threshold")] = None
    log_likelihood_ratios: Annotated[bool, map_key("log_likelihood_ratios")] = False
    validation_eer: Annotated[float | None, map_key("validation_eer")] = None
    written_at: Annotated[float, map_key("written")] = 0
    is_unhashed_release: Annotated[bool, _NOT_STORED] = False


class SplitRecord(StoredRecord):
    """The part of experiment.json that all methods share. It is also the content of trials.json."""

    format: Annotated[int | None, map_key("format")] = None  # None until it is written
    dataset: Annotated[DatasetRecord, map_key("dataset")]
    protocol: Annotated[ProtocolRecord, map_key("protocol")]
    seed: Annotated[int, map_key("seed")]
    preprocessing_hash: Annotated[str, map_key("pages")] = ""  # hash of the preprocessed images
    pairs: Annotated[bool, map_key("pairs")] = False
    folds_per_run: Annotated[int, map_key("folds_per_run")]
    excluded_writers: Annotated[dict[str, str], map_key("left_out")]  # reason by excluded writer
