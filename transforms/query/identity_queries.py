"""The SQL of the named queries about identities.

Their rows span videos, so they apply `$video_ids` themselves. That and `$identity_id` are null to select everything.
"""

BY_COLUMN_PLACEHOLDER = "/* by */"  # is replaced with a column of `videos` and a comma

_IDENTIFIED_TRACKS = """
identified AS (
    SELECT video_id, tracks.shot_id, tracks.start_time, tracks.end_time, tracks.duration, tracks.speaking_time,
           tracks.is_still, identities.identity_id, identities.name AS person_name
    FROM tracks JOIN identities USING (video_id, track_id)
    WHERE identities.identity_id IS NOT NULL
        AND ($video_ids::VARCHAR[] IS NULL OR video_id IN (SELECT unnest($video_ids::VARCHAR[]))))"""

SCREEN_TIME_BY_IDENTITY = f"""
WITH {_IDENTIFIED_TRACKS}
SELECT identified.identity_id, identified.person_name, {BY_COLUMN_PLACEHOLDER}
       round(coalesce(sum(identified.duration) FILTER (NOT identified.is_still), 0), 2) AS seconds,
       round(sum(identified.speaking_time), 2) AS speaking_seconds,
       round(coalesce(sum(identified.duration) FILTER (identified.is_still), 0), 2) AS photo_seconds,
       count(DISTINCT video_id) AS videos,
       count(*) AS tracks
FROM identified JOIN videos USING (video_id)
WHERE coalesce(identified.identity_id = $identity_id::INTEGER, true)
GROUP BY ALL
ORDER BY sum(identified.duration) FILTER (NOT identified.is_still) DESC, 1, 3
"""

WHO_APPEARS_WITH = f"""
WITH {_IDENTIFIED_TRACKS},
living AS (FROM identified WHERE NOT is_still),
casts AS (SELECT DISTINCT video_id, identity_id FROM living),
names AS (SELECT DISTINCT identity_id, person_name FROM living),
pairs AS (  -- Each pair once, with the selected identity or else the lower id first.
    SELECT own.identity_id, other.identity_id AS other_identity_id, count(*) AS shared_videos
    FROM casts AS own JOIN casts AS other USING (video_id)
    WHERE own.identity_id <> other.identity_id
        AND coalesce(own.identity_id = $identity_id::INTEGER, own.identity_id < other.identity_id)
    GROUP BY ALL),
together AS (
    SELECT own.identity_id, other.identity_id AS other_identity_id,
           sum(least(own.end_time, other.end_time) - greatest(own.start_time, other.start_time)) AS seconds
    FROM living AS own JOIN living AS other USING (video_id, shot_id)
    WHERE own.start_time < other.end_time AND other.start_time < own.end_time
    GROUP BY ALL)
SELECT pairs.identity_id, own.person_name, other_identity_id, other.person_name AS other_person_name,
       round(coalesce(together.seconds, 0), 2) AS seconds_together, shared_videos
FROM pairs LEFT JOIN together USING (identity_id, other_identity_id)
    JOIN names AS own ON own.identity_id = pairs.identity_id
    JOIN names AS other ON other.identity_id = other_identity_id
ORDER BY seconds_together DESC, shared_videos DESC, pairs.identity_id, other_identity_id
"""

WHO_SAID = r"""
WITH phrase AS (SELECT [_normalize_word(word) FOR word IN regexp_extract_all($word, '\S+')] AS tokens),
cues AS (
    SELECT video_id, source, text, start_time, end_time, words, phrase.tokens AS phrase_tokens,
           [_normalize_word(word) FOR word IN
            coalesce([word.text FOR word IN words], regexp_extract_all(text, '\S+'))] AS tokens
    FROM captions, phrase
    WHERE contains(_normalize_word(text), phrase.tokens[1])
        AND ($video_ids::VARCHAR[] IS NULL OR video_id IN (SELECT unnest($video_ids::VARCHAR[])))),
positions AS (
    SELECT *, position + len(phrase_tokens) - 1 AS last_position, (end_time - start_time) / len(tokens) AS word_seconds
    FROM cues, unnest(generate_series(1, len(tokens))) AS series(position)
    WHERE tokens[position:position + len(phrase_tokens) - 1] = phrase_tokens),
hits AS MATERIALIZED (  -- Without word times, the words of a cue are assumed to be evenly spaced.
    SELECT row_number() OVER () AS hit_id, video_id, source, text, words IS NOT NULL AS has_word_times,
           coalesce(words[position].start_time, start_time + (position - 1) * word_seconds) AS start_time,
           coalesce(words[last_position].end_time, start_time + last_position * word_seconds) AS end_time
    FROM positions),
hit_seconds AS (  -- Whole seconds are a join key, so that a face is not compared with every hit in its video.
    SELECT hit_id, video_id, start_time - 0.04 AS start_time, end_time + 0.04 AS end_time,
           unnest(generate_series(floor(hits.start_time - 0.04)::BIGINT, floor(hits.end_time + 0.04)::BIGINT)) AS second
    FROM hits),
candidates AS (
    SELECT hit_id, faces.track_id, avg(faces.speaking) AS speaking, sum(faces.speaking) AS evidence
    FROM faces JOIN hit_seconds
        ON faces.video_id = hit_seconds.video_id AND floor(faces.time)::BIGINT = hit_seconds.second
    WHERE faces.time BETWEEN hit_seconds.start_time AND hit_seconds.end_time
    GROUP BY ALL),
speakers AS (
    FROM candidates
    WHERE speaking > 0.5
    QUALIFY row_number() OVER (PARTITION BY hit_id ORDER BY evidence DESC, track_id) = 1)
SELECT _get_file_name(_videos.path) AS name,
       timecode_at(_videos.timecode, _videos.timecode_rate, greatest(hits.start_time, 0)) AS timecode,
       identities.identity_id, identities.name AS person_name, round(speakers.speaking, 2) AS speaking, hits.text,
       hits.has_word_times, hits.source, hits.video_id, speakers.track_id, round(hits.start_time, 3) AS start_time
FROM hits JOIN _videos USING (video_id) LEFT JOIN speakers USING (hit_id)
    LEFT JOIN identities ON identities.video_id = hits.video_id AND identities.track_id = speakers.track_id
WHERE $identity_id::INTEGER IS NULL OR identities.identity_id = $identity_id::INTEGER
ORDER BY _videos.path, hits.video_id, hits.start_time, hits.source
"""
