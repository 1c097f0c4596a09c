"""Select the audio track and channels of a video stream."""

from dataclasses import replace

from facetracks.transforms.audio.analysis import MIN_GAP_SECONDS, AudioAnalyzer, TrackAnalyzer
from facetracks.transforms.audio.channels import MIN_POWER_RATIO, MIN_SCORE_RATIO, choose_channels
from facetracks.transforms.audio.reader import MAX_JITTER_SECONDS
from facetracks.transforms.core.settings import Settings
from facetracks.transforms.video.container import UnreadableVideoError
from facetracks.transforms.video.stream_info import AudioSelection, AudioTrack, VideoStreamInfo

MAX_EDGE_SECONDS = 3.0  # by which the audio of an intact broadcast capture may start late or end early
# A track in a distribution codec is a complete mix, so another replaces it only if it has hardly any speech.
_MIN_MIX_SCORE_RATIO = 0.2


def get_audio_selection(stream_info: VideoStreamInfo, settings: Settings) -> AudioSelection | None:
    """Return the selection that planning made or, if it made none, the one that the headers give."""
    return stream_info.audio_selection or select_audio(stream_info, settings.sound_track, settings.audio_channels)


def select_audio(
    stream_info: VideoStreamInfo, track_number: int | None, channels: tuple[int, ...] | None
) -> AudioSelection | None:
    """Select from the headers alone. Return None if there is no audio, and raise if the request does not exist.

    `track_number` and `channels` count from 1. If all tracks are mono, `channels` count across the tracks.
    """
    tracks = stream_info.audio_tracks
    if not tracks:
        return None
    descriptions = "; ".join(f"{track.number}: {track.description}" for track in tracks)
    if track_number and track_number > len(tracks):
        raise UnreadableVideoError(f"it has no audio track {track_number}, only {descriptions}")
    candidates = [tracks[track_number - 1]] if track_number else _rank_tracks(tracks)
    if channels is None:
        return AudioSelection((candidates[0],))
    for track in candidates:
        if max(channels) <= track.channel_count:
            return AudioSelection((track,), channels)
    if has_only_mono_tracks(stream_info) and max(channels) <= len(tracks) and track_number in (None, channels[0]):
        return AudioSelection(tuple(tracks[channel - 1] for channel in channels), channels)
    location = f" in track {track_number}" if track_number else ""
    raise UnreadableVideoError(f"it has no audio channel {max(channels)}{location}; its tracks are {descriptions}")


def select_requested_audio(
    stream_info: VideoStreamInfo,
    indexed_audio: tuple[int | None, tuple[int, ...] | None],
    requested_track: int | None,
    requested_channels: tuple[int, ...] | None,
) -> AudioSelection | None:
    """Select the track number and channels in `indexed_audio`, unless the user has requested others."""
    track_number, channels = indexed_audio
    if requested_channels and has_only_mono_tracks(stream_info):
        track_number = None
    if requested_track not in (None, track_number):
        track_number, channels = requested_track, None
    return select_audio(stream_info, track_number, requested_channels or channels)


def has_only_mono_tracks(stream_info: VideoStreamInfo) -> bool:
    return all(track.channel_count == 1 for track in stream_info.audio_tracks)


def add_audio_selection(
    stream_info: VideoStreamInfo, settings: Settings, analyzer: AudioAnalyzer, duration_seconds: float
) -> VideoStreamInfo:
    """Return `stream_info` with the audio that has the program's speech, as far as `settings` leave the choice open."""
    selection = select_audio(stream_info, settings.sound_track, settings.audio_channels)
    if selection is None:
        is_unsupported = analyzer.has_unsupported_codec and not stream_info.id_suffix
        return _add_error(stream_info, "there is no decoder for its audio codec") if is_unsupported else stream_info
    if settings.audio_channels is None:
        candidates = list(selection.tracks) if settings.sound_track else _rank_tracks(stream_info.audio_tracks)
        selection = _find_speech(candidates, analyzer) or selection

    analyses = [analysis for track in selection.tracks if (analysis := analyzer.tracks.get(track.stream_index))]
    is_decodable = any(analysis.is_decodable for analysis in analyses)
    is_scrambled = any(track.is_scrambled for track in selection.tracks)
    if is_scrambled:
        message = "parts of the audio are scrambled" if is_decodable else "the audio is scrambled"
        stream_info = _add_error(stream_info, message)
    elif analyses and not is_decodable:
        stream_info = _add_error(stream_info, "the audio cannot be decoded")
    elif not analyses and stream_info.id_suffix:  # the analyzer does not see a program that starts in mid-file
        return stream_info
    has_signal = any(analysis.is_audible for analysis in analyses)
    selection = replace(
        selection,
        has_signal=has_signal,
        is_silent=not has_signal and (is_decodable or not (analyses or is_scrambled)),
        min_loss_seconds=_get_min_loss_seconds(
            selection, analyses, duration_seconds if stream_info.is_broadcast else 0
        ),
    )
    return replace(stream_info, audio_selection=selection)


def _rank_tracks(tracks: tuple[AudioTrack, ...]) -> list[AudioTrack]:
    """Return `tracks` by descending preference, without commentary unless there is nothing else."""
    main_tracks = [track for track in tracks if not track.is_commentary and track.channel_count]
    return sorted(main_tracks or tracks, key=lambda track: (not track.channel_count, not track.is_default))


def _find_speech(tracks: list[AudioTrack], analyzer: AudioAnalyzer) -> AudioSelection | None:
    """Return the first of the audible `tracks` that has speech, or None if all are silent."""
    candidates = [
        (track, analysis, choose_channels(analysis))
        for track in tracks
        if (analysis := analyzer.tracks.get(track.stream_index)) and analysis.is_audible
    ]
    if not candidates:
        return None
    best = max((choice for *_, choice in candidates), key=lambda choice: choice.speech_score)
    for track, analysis, choice in candidates:
        score_ratio = MIN_SCORE_RATIO if analysis.is_production_codec else _MIN_MIX_SCORE_RATIO
        if choice.speech_score >= score_ratio * best.speech_score and choice.power >= MIN_POWER_RATIO * best.power:
            return AudioSelection((track,), choice.channels)
    return None


def _get_min_loss_seconds(
    selection: AudioSelection, analyses: list[TrackAnalyzer], expected_seconds: float
) -> float | None:
    """Return `AudioSelection.min_loss_seconds` for tracks that should last `expected_seconds`."""
    if any(track.is_scrambled or track.has_continuity_errors for track in selection.tracks):
        return MAX_JITTER_SECONDS
    if any(item.has_gaps or expected_seconds - item.duration_seconds > MAX_EDGE_SECONDS for item in analyses):
        return MIN_GAP_SECONDS
    return None


def _add_error(stream_info: VideoStreamInfo, error: str) -> VideoStreamInfo:
    return replace(stream_info, demux_error="; ".join(filter(None, [stream_info.demux_error, error])))
