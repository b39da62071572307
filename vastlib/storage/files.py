"""Named arrays in `.npz` files, written atomically and read without pickle."""

import hashlib
import os
from collections.abc import Collection, Iterator, Mapping
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

import numpy as np

Arrays = dict[str, np.ndarray]


class StoreError(OSError):
    """A file does not hold what its name says, or cannot be written."""


def compute_array_digest(arrays: Mapping[str, np.ndarray]) -> str:
    """Return a hexadecimal digest of the names, types, shapes and values of `arrays`."""
    digest = hashlib.sha256()
    for name, array in sorted(arrays.items()):
        digest.update(f"{name} {array.dtype} {array.shape}".encode())
        digest.update(np.ascontiguousarray(array).data)
    return digest.hexdigest()[:16]


def get_partial_path(path: Path) -> Path:
    """Return the temporary file from which `write_arrays` moves its result to `path`."""
    return path.with_name(f".{path.name}.partial")


def write_arrays(path: Path, arrays: Mapping[str, Any], compress: bool = True) -> None:
    """Write `arrays` to `path`. If that fails, an existing file at `path` is unchanged."""
    for name, array in arrays.items():  # before numpy 2.2, savez has no allow_pickle argument
        if np.asarray(array).dtype.hasobject:
            raise TypeError(f"Cannot write the array {name!r} to {path}: it holds Python objects.")
    temporary_path = get_partial_path(path)
    try:
        with temporary_path.open("wb") as file:
            (np.savez_compressed if compress else np.savez)(file, **arrays)
            file.flush()
            os.fsync(file.fileno())  # otherwise a power failure could leave an empty file at `path`
        temporary_path.replace(path)
    except OSError as error:
        raise StoreError(f"Cannot write {path}: {error.strerror or error}.") from error
    finally:
        with suppress(OSError):
            temporary_path.unlink()


@contextmanager
def read_arrays(path: Path, names: Collection[str] | None = None) -> Iterator[Arrays]:
    """Yield the arrays in the file at `path`, or only those in `names`.

    A failure to decode them, also inside the `with` block, raises a `StoreError` that names the file.
    """
    with path.open("rb") as file:
        try:
            archive = np.lib.npyio.NpzFile(file, allow_pickle=False)
            yield {name: archive[name] for name in archive if names is None or name in names}
        except Exception as error:  # zipfile, zlib, numpy and json each raise their own types
            raise StoreError(
                f"{path} is damaged or is not a run's file ({type(error).__name__}: {error}). "
                "It was left unchanged; move it out of the directory to continue without it."
            ) from error
