"""The names in `identities`, and the lookup of an identity that a user gives by id or by name."""

import unicodedata
from collections.abc import Mapping

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from facetracks.transforms.core.errors import UsageError
from facetracks.transforms.tables.identities import Identities

type IdentityReference = int | str  # an `identity_id`, as a number or in digits, or a name

_MAX_NAME_LENGTH = 200
_MAX_ID = 2**31 - 1


def get_names(rows: pa.Table) -> dict[int, str]:
    """Return the name of each identity that has one."""
    named_rows = rows.select(["identity_id", "name"]).filter(rows["name"].is_valid())
    ids, indices = np.unique(named_rows["identity_id"].to_numpy(), return_index=True)
    return dict(zip(ids.tolist(), named_rows["name"].take(indices).to_pylist()))


def normalize_name(name: str) -> str:
    """Return `name` in NFC, with single spaces. Raise `UsageError` if it cannot be a name."""
    normalized = unicodedata.normalize("NFC", " ".join(name.split()))
    has_control_character = any(unicodedata.category(character) in ("Cc", "Cs") for character in normalized)
    if not 0 < len(normalized) <= _MAX_NAME_LENGTH or has_control_character or normalized.isdecimal():
        raise UsageError(f"a name must be 1 to {_MAX_NAME_LENGTH} printable characters, and not a number, got {name!r}")
    return normalized


def find_named_id(names: Mapping[int, str], name: str) -> int | None:
    """Return the identity that has `name`, whatever its case."""
    folded_name = normalize_name(name).casefold()
    return next((identity_id for identity_id, other in names.items() if other.casefold() == folded_name), None)


def require_identities(identities: Identities) -> None:
    if not (identities.embedder_id or len(identities.rows)):
        raise UsageError("the index has no identities: run `facetracks identify` first")


def resolve_identity(identities: Identities, reference: IdentityReference) -> int:
    """Return the current id of `reference`, which may be an id that was merged. Raise `UsageError` if it has none."""
    require_identities(identities)
    text = str(reference).strip()
    if not text.isdecimal():
        if (identity_id := find_named_id(get_names(identities.rows), text)) is None:
            raise UsageError(f"no identity has the name {text!r}")
        return identity_id
    identity_id = identities.merged_ids.get(int(text), int(text))
    if identity_id > _MAX_ID or pc.index(identities.rows["identity_id"], identity_id).as_py() < 0:
        raise UsageError(f"no identity has the id {text}")
    return identity_id
