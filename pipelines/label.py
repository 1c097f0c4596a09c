"""`facetracks label`: name, merge and split identities."""

from collections import defaultdict
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, field

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from facetracks.models.arrays import Mask
from facetracks.pipelines.index_access import open_index
from facetracks.pipelines.inputs import is_image_path
from facetracks.pipelines.photos import embed_photos
from facetracks.pipelines.remove import find_video_ids
from facetracks.transforms import storage
from facetracks.transforms.core.errors import UsageError
from facetracks.transforms.identification import corrections
from facetracks.transforms.identification.track_rows import get_identity_ids, list_overlaps
from facetracks.transforms.tables.catalog import Catalog, load_catalog
from facetracks.transforms.tables.identities import Identities, lock_identities, update_identities
from facetracks.transforms.tables.identity_names import (
    IdentityReference,
    find_named_id,
    get_names,
    normalize_name,
    resolve_identity,
)
from facetracks.transforms.tables.index_directory import IndexDirectory

type TrackReference = str | tuple[str, int]  # "VIDEO", "VIDEO:TRACK_ID", or a video and a `track_id`
type _Change = Callable[[Identities], tuple[Identities, list[int]]]  # also returns the ids that it concerns

_HIDDEN_PREFIXES = ".", "__MACOSX", "@eaDir"  # the last two contain the metadata of macOS archives and Synology servers


@dataclass(frozen=True)
class LabeledIdentity:
    identity_id: int
    name: str | None
    track_count: int
    video_count: int
    merged_ids: list[int]  # the identities that this call merged into it


@dataclass
class Labeled:
    """The result of `label`."""

    identities: list[LabeledIdentity] = field(default_factory=list)  # those that the call concerned, as they are now
    unmatched: list[tuple[str, str]] = field(default_factory=list)  # each name that photos gave nobody, and the reason
    failed: list[tuple[str, str]] = field(default_factory=list)  # the path of each unusable photo, and the reason


def label(
    index: storage.PathLike,
    identities: IdentityReference | Iterable[IdentityReference] = (),
    *,
    name: str | None = None,
    clear_name: bool = False,
    merge: bool = False,
    split: Iterable[TrackReference] | str = (),
    add: Iterable[TrackReference] | str = (),
    photos: storage.PathLike | None = None,
    beam_arguments: Sequence[str] = (),
) -> Labeled:
    """Change `identities`, which are ids or names. The change is atomic, and `identify` never undoes it.

    `merge` merges them into the first. `split` moves tracks of one identity to a new one, and `add` moves tracks into
    it. A video in `split` stands for all of the identity's tracks there. `name` names the result, and merges it with
    any identity that has that name. `photos` is a directory with a subdirectory of photos for each name.
    """
    references = [identities] if isinstance(identities, int | str) else list(identities)
    split, add = ([tracks] if isinstance(tracks, str) else list(tracks) for tracks in (split, add))
    _validate_arguments(len(references), name, clear_name, merge, bool(split), bool(add), photos is not None)
    name = None if name is None else normalize_name(name)
    result = Labeled()
    with open_index(index, beam_arguments) as index_directory:
        if photos is not None:
            _apply_change(index_directory, _match_photos(index_directory, photos, result), result)
            return result
        catalog = load_catalog(index_directory, may_write_cache=False) if split or add else Catalog(())

        def change(stored: Identities) -> tuple[Identities, list[int]]:
            ids = list(dict.fromkeys(resolve_identity(stored, reference) for reference in references))
            if clear_name:
                return corrections.set_name(stored, ids[0], None), ids
            if split:
                is_moved = _select_tracks(stored.rows, split, catalog, ids[0])
                ids.insert(0, stored.next_id)
                stored = corrections.move_tracks(stored, is_moved, None)
            elif add:
                stored = corrections.move_tracks(stored, _select_tracks(stored.rows, add, catalog, None), ids[0])
            elif merge:
                stored = corrections.merge_identities(stored, ids, name)
            return (_name_identity(stored, ids[0], name) if name else stored), ids

        _apply_change(index_directory, change, result)
    return result


def _validate_arguments(
    identity_count: int, name: str | None, clear_name: bool, merge: bool, split: bool, add: bool, photos: bool
) -> None:
    actions = {"--clear-name": clear_name, "--merge": merge, "--split": split, "--add": add, "--photos": photos}
    options = [option for option, is_given in actions.items() if is_given]
    if name is not None and (not options or clear_name or photos):
        options.append("--name")
    if len(options) != 1:
        raise UsageError(f"label needs one of --name, {', '.join(actions)}, got {' and '.join(options) or 'none'}")
    if merge and identity_count < 2:
        raise UsageError(f"--merge needs at least two identities, got {identity_count}")
    if not merge and identity_count != (0 if photos else 1):
        raise UsageError(f"{options[0]} needs {'no' if photos else 'one'} identity, got {identity_count}")


def _apply_change(index_directory: IndexDirectory, change: _Change, result: Labeled) -> None:
    """Store `change` of the table, and describe it in `result`."""

    def update(stored: Identities) -> Identities:
        changed, identity_ids = change(stored)
        merged_ids = defaultdict(list)
        for old_id in sorted(changed.merged_ids.keys() - stored.merged_ids.keys()):
            merged_ids[changed.merged_ids[old_id]].append(old_id)
        names = get_names(changed.rows)
        tracks = changed.rows.select(["identity_id", "video_id"]).filter(changed.rows["track_id"].is_valid())
        result.identities.clear()
        for identity_id in dict.fromkeys(changed.merged_ids.get(key, key) for key in identity_ids):
            video_ids = tracks["video_id"].filter(pc.equal(tracks["identity_id"], identity_id))
            counts = len(video_ids), len(pc.unique(video_ids))
            result.identities.append(
                LabeledIdentity(identity_id, names.get(identity_id), *counts, merged_ids[identity_id])
            )
        return changed

    with lock_identities(index_directory.path):
        update_identities(index_directory.path, update)


def _name_identity(identities: Identities, identity_id: int, name: str) -> Identities:
    """Name an identity. If another has `name`, merge them, unless they are on screen together."""
    namesake_id = find_named_id(get_names(identities.rows), name)
    if namesake_id is None or namesake_id == identity_id:
        return corrections.set_name(identities, identity_id, name)
    if _are_on_screen_together(identities.rows, identity_id, namesake_id):
        raise UsageError(
            f"identity {namesake_id} has the name {name!r}, and is on screen with identity {identity_id}: "
            "give another name, or use --merge"
        )
    return corrections.merge_identities(identities, [namesake_id, identity_id], name)


def _are_on_screen_together(rows: pa.Table, first_id: int, second_id: int) -> bool:
    rows = rows.filter(np.isin(get_identity_ids(rows), [first_id, second_id]))
    track_indices, moment_ids = list_overlaps(rows)
    is_first = get_identity_ids(rows)[track_indices] == first_id
    return bool(np.isin(moment_ids[is_first], moment_ids[~is_first]).any())


def _select_tracks(
    rows: pa.Table, references: Iterable[TrackReference], catalog: Catalog, identity_id: int | None
) -> Mask:
    """Return which `rows` are in `references`. With `identity_id`, they must be some but not all of its tracks."""
    is_eligible = np.full(len(rows), True) if identity_id is None else get_identity_ids(rows) == identity_id
    is_selected = np.full(len(rows), False)
    track_ids = rows["track_id"].fill_null(-1).to_numpy()
    for reference in references:
        text = reference if isinstance(reference, str) else "{}:{}".format(*reference)
        video, _, track_id = text.rpartition(":")
        if not (video and track_id.isdecimal()):
            if identity_id is None:
                raise UsageError(f"add (--add) must be VIDEO:TRACK_ID, got {text!r}")
            video, track_id = text, ""
        is_match = is_eligible & np.array(pc.is_in(rows["video_id"], pa.array(find_video_ids(video, catalog))), bool)
        if track_id:
            is_match &= track_ids == int(track_id)
        if not is_match.any():
            owner = "the identities table" if identity_id is None else f"identity {identity_id}"
            raise UsageError(f"{owner} has no track that matches {storage.redact_path(text)}")
        is_selected |= is_match
    if identity_id is not None and (is_selected == is_eligible).all():
        raise UsageError(f"split (--split) names every track of identity {identity_id}, so there is nothing to split")
    return is_selected


def _match_photos(index_directory: IndexDirectory, directory: storage.PathLike, result: Labeled) -> _Change:
    """Embed the photos in `directory`, and return the change that names their matches."""
    paths_by_name = _list_named_photos(directory)
    names_by_path = {path: name for name, paths in paths_by_name.items() for path in paths}
    embeddings_by_name: dict[str, list[np.ndarray]] = {name: [] for name in paths_by_name}
    with embed_photos(index_directory.path, list(names_by_path)) as (search_index, photos):
        from facetracks.transforms.identification.photo_naming import name_matching_identities

        for name, photo in zip(names_by_path.values(), photos):
            if photo.embedding is None:
                result.failed.append((photo.path, photo.error))
            else:
                embeddings_by_name[name].append(photo.embedding)

    def change(stored: Identities) -> tuple[Identities, list[int]]:
        naming = name_matching_identities(index_directory.path, search_index, stored, embeddings_by_name)
        result.unmatched = naming.unmatched
        return naming.identities, naming.named_ids

    return change


def _list_named_photos(directory: storage.PathLike) -> dict[str, list[str]]:
    """Return the photos under each top subdirectory that has any file, by its name. Hidden files are ignored."""
    root = storage.resolve_path(directory)
    if not storage.is_directory(root):
        raise UsageError(f"photos (--photos) must be a directory, got {storage.redact_path(root)}")
    paths_by_name: dict[str, list[str]] = {}
    spellings: dict[str, str] = {}
    for path in storage.list_files(root):
        *directories, _ = components = path.removeprefix(storage.join_path(root, "")).split("/")
        if any(component.startswith(_HIDDEN_PREFIXES) for component in components):
            continue
        if directories:
            name = normalize_name(directories[0])
            paths = paths_by_name.setdefault(spellings.setdefault(name.casefold(), name), [])
            paths += filter(is_image_path, [path])
        elif is_image_path(path):
            raise UsageError(f"{storage.redact_path(path)} must be in a subdirectory that has the person's name")
    if not any(paths_by_name.values()):
        raise UsageError(f"{storage.redact_path(root)} has no subdirectory with an image")
    return paths_by_name
