"""Splits that keep identities apart, and that agree with the earlier exports to a corpus.

The unit of assignment is a speaker: an identity or, for tracks without one, their video.
"""

import json
from collections import Counter, defaultdict
from collections.abc import Iterable, Mapping, Sequence
from typing import NamedTuple

from facetracks.transforms import storage
from facetracks.transforms.export.clips import TrackKey
from facetracks.transforms.export.corpus import Corpus
from facetracks.transforms.export.options import SPLITS
from facetracks.transforms.export.splits import assign_splits

SPLIT_CONFLICT_REASON = "speaker is in another split"

# For each set of split fractions, every assignment that was ever made: by content hash, video id, identity and track.
_HISTORY_PATH = "_work/splits.json"
_MIN_FILL_FRACTION = 0.5  # of its target duration that each split must get, for videos to be kept whole


class SpeechTrack(NamedTuple):
    """A track that has clips."""

    video_id: str
    track_id: int
    start_frame: int
    identity_id: int | None
    content_hash: str  # of its video
    milliseconds: int  # the total duration of its clips
    has_text: bool

    @property
    def history_key(self) -> str:
        return f"{self.video_id}/{self.track_id}@{self.start_frame}"


def resolve_splits(
    corpus: Corpus, tracks: Sequence[SpeechTrack], predecessor_ids: Mapping[str, str], save_history: bool
) -> dict[TrackKey, str]:
    """Return the split of each of `tracks`. No identity is in two splits, and no track leaves its earlier split.

    A track for which those rules conflict, as they can after a merge of identities, is left out. Copies share a split.
    A video is recognized by its content hash or, if indexing changed that, by its id or its predecessor's.
    """
    history_path = corpus.get_full_path(_HISTORY_PATH)
    history = json.loads(storage.read_bytes(history_path)) if storage.exists(history_path) else {}
    fractions = [weight / sum(corpus.options.split_weights) for weight in corpus.options.split_weights]
    known_splits = history.setdefault(",".join(f"{fraction:.4f}" for fraction in fractions), {})

    identified_hashes = {track.content_hash for track in tracks if track.identity_id is not None}
    tracks_by_speaker = defaultdict(list)
    earlier_splits = {}
    for track in tracks:
        speaker = track.content_hash if track.identity_id is None else f"identity {track.identity_id}"
        tracks_by_speaker[speaker].append(track)
        keys = track.history_key, track.content_hash, track.video_id, predecessor_ids.get(track.video_id)
        earlier_splits[track] = next((known_splits[key] for key in keys if key in known_splits), None)

    fixed_splits = {}
    for speaker, speaker_tracks in tracks_by_speaker.items():
        durations = _sum_durations((earlier_splits[track], track.milliseconds) for track in speaker_tracks)
        del durations[None]
        if split := max(durations, key=durations.__getitem__, default=known_splits.get(speaker)):
            fixed_splits[speaker] = split
    speaker_splits = _assign_speakers(tracks_by_speaker, fractions, fixed_splits)

    splits = {}
    for speaker, speaker_tracks in tracks_by_speaker.items():
        for track in speaker_tracks:
            split = earlier_splits[track] or speaker_splits[speaker]
            if track.identity_id is not None:
                known_splits[speaker] = speaker_splits[speaker]
                if split != speaker_splits[speaker]:
                    continue
            splits[track.video_id, track.track_id] = split
            if track.content_hash in identified_hashes:
                known_splits[track.history_key] = split
            else:
                known_splits[track.content_hash] = known_splits[track.video_id] = split
    if save_history:
        corpus.write_file(_HISTORY_PATH, json.dumps(history).encode())
    return splits


def _assign_speakers(
    tracks_by_speaker: Mapping[str, list[SpeechTrack]], fractions: list[float], fixed_splits: Mapping[str, str]
) -> dict[str, str]:
    """Return each speaker's split. Speakers who share a video stay together, if the splits can be filled that way.

    They cannot if one presenter links most videos.
    """
    durations = {key: sum(track.milliseconds for track in tracks) for key, tracks in tracks_by_speaker.items()}
    transcribed_speakers = {key for key, tracks in tracks_by_speaker.items() if any(track.has_text for track in tracks)}

    def assign_groups(groups: Mapping[str, str]) -> dict[str, str]:
        group_splits = {groups[key]: fixed_splits[key] for key in sorted(fixed_splits, key=durations.__getitem__)}
        # Speakers with text are assigned first, so that they alone also meet the ratio.
        for speakers in (transcribed_speakers, durations):
            group_durations = _sum_durations((groups[speaker], durations[speaker]) for speaker in speakers)
            group_splits = assign_splits(group_durations, fractions, group_splits)
        return {speaker: fixed_splits.get(speaker) or group_splits[group] for speaker, group in groups.items()}

    splits = assign_groups(_link_speakers(tracks_by_speaker))
    totals = _sum_durations((split, durations[speaker]) for speaker, split in splits.items())
    min_totals = (_MIN_FILL_FRACTION * fraction * totals.total() for fraction in fractions)
    if all(totals[split] >= min_total for split, min_total in zip(SPLITS, min_totals)):
        return splits
    return assign_groups({speaker: speaker for speaker in tracks_by_speaker})


def _link_speakers(tracks_by_speaker: Mapping[str, list[SpeechTrack]]) -> dict[str, str]:
    """Return for each speaker the lowest content hash of the videos that a chain of shared speakers leads to."""
    speakers_by_hash = defaultdict(set)
    for speaker, tracks in tracks_by_speaker.items():
        for track in tracks:
            speakers_by_hash[track.content_hash].add(speaker)
    groups = {}
    for first_hash in sorted(speakers_by_hash):
        pending_speakers = list(speakers_by_hash.pop(first_hash, ()))
        while pending_speakers:
            if (speaker := pending_speakers.pop()) not in groups:
                groups[speaker] = first_hash
                for track in tracks_by_speaker[speaker]:
                    pending_speakers += speakers_by_hash.pop(track.content_hash, ())
    return groups


def _sum_durations[Key](items: Iterable[tuple[Key, int]]) -> Counter[Key]:
    totals: Counter[Key] = Counter()
    for key, milliseconds in items:
        totals[key] += milliseconds
    return totals
