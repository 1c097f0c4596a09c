-- SMPTE timecode arithmetic.
--   fps:     the nominal integer frame rate, such as 30 for 29.97.
--   dropped: how many frame labels drop-frame timecode skips at the start of each minute, except every tenth minute.
--            It is 2 at 29.97 frames per second, 4 at 59.94, and 0 for non-drop-frame timecode.
-- A frame count is the number of real frames since 00:00:00:00. A label count also includes the skipped labels.

CREATE MACRO _count_frames(hh, mm, ss, ff, fps, dropped) AS
    ((hh * 60 + mm) * 60 + ss) * fps + ff
    - dropped * (hh * 54 + mm - mm // 10);  -- 54 of the 60 minutes in an hour skip labels.

CREATE MACRO _parse_timecode(timecode, fps, dropped) AS _count_frames(
    timecode[1:2]::BIGINT, timecode[4:5]::BIGINT, timecode[7:8]::BIGINT, timecode[10:]::BIGINT, fps, dropped);

CREATE MACRO _count_frames_in_ten_minutes(fps, dropped) AS 600 * fps - 9 * dropped;

CREATE MACRO _count_labels(frame_count, fps, dropped) AS
    frame_count
    -- Labels skipped in complete ten-minute blocks, then in the current block.
    + 9 * dropped * (frame_count // _count_frames_in_ten_minutes(fps, dropped))
    + dropped * (
        greatest(frame_count % _count_frames_in_ten_minutes(fps, dropped) - dropped, 0) // (60 * fps - dropped));

CREATE MACRO _format_timecode(label_count, fps, dropped) AS printf(
    '%02d:%02d:%02d%s%02d',
    label_count // (3600 * fps) % 24,
    label_count // (60 * fps) % 60,
    label_count // fps % 60,
    if(dropped > 0, ';', ':'),
    label_count % fps);

-- A macro repeats the expression of an argument at each use. The lambdas bind it once, which plans much faster.
CREATE MACRO _advance_timecode(timecode, frame_count, fps, dropped) AS list_transform(
    [[fps, dropped]],
    lambda base: list_transform(
        [_parse_timecode(timecode, base[1], base[2]) + frame_count],
        lambda total: list_transform(
            [_count_labels(total, base[1], base[2])],
            lambda labels: _format_timecode(labels, base[1], base[2]))[1])[1])[1];

CREATE MACRO _get_fps(rate) AS greatest(round(rate), 1)::BIGINT;

CREATE MACRO _get_dropped(start, rate) AS if(start LIKE '%;%', round(rate / 15), 0)::BIGINT;

-- Half a frame rounds down: at twice the timecode's rate, both frames of a pair have the same timecode.
CREATE MACRO _count_elapsed_frames(rate, seconds) AS round(seconds * rate - 0.001)::BIGINT;

-- Return the timecode `seconds` after `start` (00:00:00:00 if null). A semicolon in `start` marks drop-frame timecode.
CREATE MACRO timecode_at(start, rate, seconds) AS _advance_timecode(
    coalesce(start, '00:00:00:00'), _count_elapsed_frames(rate, seconds), _get_fps(rate), _get_dropped(start, rate));

CREATE MACRO _is_valid_timecode(timecode, fps, dropped) AS
    timecode[1:2]::BIGINT < 24 AND timecode[10:]::BIGINT < fps
    AND NOT (timecode[10:]::BIGINT < dropped AND timecode[7:8] = '00' AND timecode[5] <> '0');

CREATE MACRO _wrap_frames(frame_count, day_frames, lead_frames) AS
    (frame_count + lead_frames + day_frames) % day_frames - lead_frames;

CREATE MACRO _count_frames_between(start, timecode, lead_frames, fps, dropped) AS if(
    _is_valid_timecode(timecode, fps, dropped),
    _wrap_frames(
        _parse_timecode(timecode, fps, dropped) - _parse_timecode(start, fps, dropped),
        144 * _count_frames_in_ten_minutes(fps, dropped),
        lead_frames),
    NULL);

-- A timecode up to `lead` seconds before `start` gives a negative time. An earlier one is on the next day.
CREATE MACRO _seconds_at(start, rate, timecode, lead) AS _count_frames_between(
    coalesce(start, '00:00:00:00'), timecode, (lead * rate)::BIGINT, _get_fps(rate), _get_dropped(start, rate)) / rate;

-- The inverse of `timecode_at`. Return null if `timecode` does not exist at `rate`.
CREATE MACRO seconds_at(start, rate, timecode) AS _seconds_at(start, rate, timecode, 0);

-- Return the time that either `seconds` or `timecode` gives in a video.
CREATE MACRO _resolve_time(start, rate, seconds, timecode) AS
    coalesce(seconds::DOUBLE, seconds_at(start, rate, timecode::VARCHAR));

-- Return how much later a frame may be. Seconds are printed to the millisecond, and `timecode_at` rounds.
CREATE MACRO _get_time_tolerance(rate, timecode) AS if(timecode::VARCHAR IS NULL, 0.0005, 0.501 / rate);

-- An aggregate: the seconds that at least one of the intervals covers.
CREATE MACRO covered_seconds(start_time, end_time) AS coalesce(list_reduce(
    list_sort(list([start_time, end_time]::DOUBLE[]) FILTER (end_time > start_time)),
    -- `total` is the covered seconds so far, and the latest end.
    lambda total, span: [total[1] + greatest(0, span[2] - greatest(span[1], total[2])), greatest(span[2], total[2])],
    [0::DOUBLE, '-infinity'::DOUBLE])[1], 0);

CREATE MACRO _get_file_name(path) AS parse_filename(path, false, 'forward_slash');

-- Return `word` in lower case, with one kind of apostrophe, and without punctuation at its ends.
CREATE MACRO _normalize_word(word) AS regexp_replace(
    replace(lower(nfc_normalize(word)), '’', ''''), '^[^\pL\pN]+|[^\pL\pM\pN]+$', '', 'g');
