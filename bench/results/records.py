"""Schemas of experiment.json and log.json. `bench.io.records` has the conventions."""

from typing import Annotated

from pydantic import Field

from ..io.records import (
    DatasetRecord,
    InputRecord,
    PluginRecord,
    ProtocolRecord,
    SplitRecord,
    StoredRecord,
    map_key,
)


class VerifierRequest(StoredRecord):
    """The time and code hash of the latest run that requested a verifier."""

    name: Annotated[str, map_key("name")]
    code_hash: Annotated[str, map_key("code_hash")]
    declared_at: Annotated[float, map_key("declared")]


class ExperimentRecord(SplitRecord):
    """The content of experiment.json."""

    command: Annotated[str, map_key("command")] = ""
    method: Annotated[PluginRecord, map_key("method")]
    precision: Annotated[str, map_key("precision")] = "auto"
    floor: Annotated[bool, map_key("floor")] = False
    external: Annotated[bool, map_key("external")] = False  # the scores were imported
    imported_features: Annotated[bool, map_key("imported_features")] = False
    declined: Annotated[str, map_key("declined")] = ""  # why the method declines the protocol
    declared_at: Annotated[float, map_key("declared")] = 0  # when it last became the newest
    # The latest requested hash, and the latest request, by verifier label.
    verifiers: Annotated[dict[str, str], map_key("verifiers")] = Field(default_factory=dict)
    verifier_requests: Annotated[dict[str, VerifierRequest], map_key("verifier_requests")] = Field(
        default_factory=dict
    )
    # The writer selections of compact results.
    selections: Annotated[list[str], map_key("selections")] = Field(default_factory=list)

    @property
    def parts(self) -> tuple[DatasetRecord, ProtocolRecord, PluginRecord]:
        """The dataset, the protocol and the method."""
        return self.dataset, self.protocol, self.method


class Epoch(StoredRecord):
    """One training epoch. Further logged values are extra keys."""

    trial: Annotated[int, map_key("trial")]  # the 1-based training cycle
    loss: Annotated[float | None, map_key("loss")]
    accuracy: Annotated[float | None, map_key("accuracy")]
    validation_eer: Annotated[float | None, map_key("validation_eer")] = None
    is_selected: Annotated[float | None, map_key("kept")] = 0  # 1 if the cycle ended on it


class FoldLog(StoredRecord):
    """The content of log.json. Most values are None for an imported fold."""

    seconds: Annotated[dict[str, float | None], map_key("seconds")]  # fit, extract and verify
    images_per_second: Annotated[float | None, map_key("images_per_second")]
    parameter_count: Annotated[int | None, map_key("parameters")] = None  # learned weight count
    invalid_query_count: Annotated[int, map_key("refused_queries")] = 0
    epochs: Annotated[list[Epoch], map_key("epochs")]
    thread_count: Annotated[int | None, map_key("cores")] = None
    device: Annotated[str | None, map_key("device")]
    observed_inputs: Annotated[InputRecord | None, map_key("observed_inputs")] = None
    hardware: Annotated[str | None, map_key("hardware")] = None
    precision: Annotated[str | None, map_key("precision")]
    versions: Annotated[dict[str, str | None], map_key("versions")]

    @property
    def selected_epochs(self) -> list[int]:
        """The 1-based epoch that validation selected in each cycle."""
        numbered = enumerate(self.epochs, 1)
        return [*{epoch.trial: number for number, epoch in numbered if epoch.is_selected}.values()]
