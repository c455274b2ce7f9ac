"""Reading and writing a model directory: model.json and arrays.safetensors, without pickle."""

from collections.abc import Mapping
from pathlib import Path

from safetensors import SafetensorError
from safetensors.numpy import load_file, save

from ..errors import InputError
from ..io import files
from . import keys
from .migrations import CURRENT_FORMAT, MIGRATIONS, migrate_record
from .schema import ModelArrays, ModelDefinition, ModelMetadata, ModelRates

METADATA_FILE, ARRAYS_FILE, CARD_FILE = "model.json", "arrays.safetensors", "README.md"


def is_model_directory(directory: Path) -> bool:
    """Return whether `directory` contains a saved model."""
    return (directory / METADATA_FILE).is_file()


def read_metadata(directory: Path) -> ModelMetadata:
    """Read the metadata of the model in `directory`, migrated to the current format."""
    if not is_model_directory(directory):
        raise InputError(
            f"{directory} is not a model: it has no {METADATA_FILE}. See `bench train`"
        )
    path = directory / METADATA_FILE
    record = files.read_json(path)
    if (version := record.get("format")) not in (*MIGRATIONS, CURRENT_FORMAT):
        raise InputError(f"{directory} is a model of a later format ({version}); upgrade sigbench")
    try:
        record = migrate_record(record)
        definition, rates = keys.decode_definition(record), keys.decode_rates(record)
    except KeyError as error:
        raise InputError(f"cannot read {path}: the key {error} is missing") from None
    except (TypeError, IndexError, AttributeError) as error:
        raise InputError(f"cannot read {path}: invalid value ({error})") from None
    return ModelMetadata(definition, rates, uses_legacy_enrolment=version in (1, 2))


def read_arrays(directory: Path) -> ModelArrays:
    """Read the arrays of the model in `directory`."""
    path = directory / ARRAYS_FILE
    try:
        return keys.decode_arrays(load_file(files.check_regular_file(path)))
    except KeyError as error:
        raise InputError(f"cannot read {path}: the key {error} is missing") from None
    except (OSError, SafetensorError) as error:
        raise InputError(f"cannot read {path}: {error}") from None


def write_model(
    directory: Path,
    definition: ModelDefinition,
    rates: ModelRates,
    arrays: ModelArrays,
    library_versions: Mapping[str, str],
    card: str,
) -> None:
    """Write a model of the current format, with its `card`, atomically into the new `directory`."""
    record = {"format": CURRENT_FORMAT, **keys.encode_definition(definition)}
    record |= keys.encode_rates(rates) | {"versions": dict(library_versions)}
    content = {
        METADATA_FILE: files.encode_json(record),
        ARRAYS_FILE: save(keys.encode_arrays(arrays)),
        CARD_FILE: card.encode(),
    }
    files.create_new_directory(directory, content)


def read_rates(path: Path) -> ModelRates:
    """Read the JSON file at `path` that `write_rates` wrote."""
    return keys.decode_rates(files.read_json(path))


def write_rates(path: Path, rates: ModelRates) -> None:
    """Write `rates` alone to `path`, for a model that has no directory."""
    files.replace_file(path, files.encode_json(keys.encode_rates(rates)))
