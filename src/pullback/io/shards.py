"""Checkpoints in several files, with an index that says which file holds each tensor."""

import json
from pathlib import Path

from pullback.io import container
from pullback.io.structure import Arrays


def entry_of(path: Path) -> Path:
    """`path`, or for a folder its one index, or else its one safetensors file."""
    if not path.is_dir():
        return path
    found = _ending_in(path, ".safetensors.index.json") or _ending_in(path, ".safetensors")
    if len(found) != 1:
        names = ", ".join(each.name for each in found[:5]) or "no safetensors file"
        raise ValueError(f"it is a folder with {names}. Give the name of a file, or of an index")
    return found[0]


def _ending_in(folder: Path, ending: str) -> list[Path]:
    return sorted(each for each in folder.iterdir() if each.name.lower().endswith(ending))


def is_index(path: Path) -> bool:
    return path.name.lower().endswith(".index.json")


def read(index: Path, mapped: bool | None) -> Arrays:
    """The tensors that the index lists. Each must be in the file that is given for it."""
    files = _weight_map(index)
    shards: dict[str, Arrays] = {}
    for name in dict.fromkeys(files.values()):
        if Path(name).name != name:
            raise ValueError(f"its shard {name!r:.100} is not the name of a file beside it")
        try:
            shards[name] = container.read(index.with_name(name), mapped)[0]
        except FileNotFoundError:
            raise ValueError(f"its shard {name} is missing. Download all of them") from None
        except ValueError as error:
            raise ValueError(f"its shard {name} cannot be read: {error}") from None
        if unlisted := shards[name].keys() - files.keys():
            raise ValueError(f"it does not list {min(unlisted)!r:.100}, which is in {name}")
    for key, name in files.items():
        if key not in shards[name]:
            raise ValueError(f"it lists {key!r:.100} in {name}, which does not hold that")
    return {key: shards[name][key] for key, name in files.items()}


def _weight_map(index: Path) -> dict[str, str]:
    if index.stat().st_size > 4 * container.MOST_HEADER_BYTES or not index.is_file():
        raise ValueError(f"an index is a file of at most {4 * container.MOST_HEADER_BYTES:,} bytes")
    try:
        content = json.loads(index.read_bytes())
    except ValueError as error:
        raise ValueError(f"it is not JSON: {error}") from None
    match content:
        case {"weight_map": dict(files)} if all(isinstance(name, str) for name in files.values()):
            return files
    raise ValueError('an index needs a "weight_map", from the names of tensors to those of files')
