"""Write the video files that the benchmarks use as input."""

import struct
from pathlib import Path

import av

FRAME_RATE = 25


def write_video(path, frames, frame_rate=FRAME_RATE, pixel_aspect=1):
    """Encode `frames`, which are `av.VideoFrame`s of one size, as H.264."""
    with av.open(str(path), "w") as container:
        stream = container.add_stream("libx264", frame_rate, {"preset": "ultrafast", "crf": "20"})
        for frame_number, frame in enumerate(frames):
            if frame_number == 0:
                stream.cctx.width = frame.width
                stream.cctx.height = frame.height
                stream.cctx.sample_aspect_ratio = pixel_aspect
            frame.pts = frame_number
            container.mux(stream.encode(frame))
        container.mux(stream.encode())


def loop_video(source_path, output_path, duration_seconds):
    """Repeat the packets of `source_path` for about `duration_seconds`, with continuous timestamps."""
    with av.open(str(output_path), "w") as output, av.open(str(source_path)) as source:
        output_streams = {stream.index: output.add_stream_from_template(stream) for stream in source.streams}
        video_stream = source.streams.video[0]
        source_seconds = video_stream.duration * video_stream.time_base
        source_packets = [
            packet
            for packet in source.demux()
            if packet.size and (packet.stream.type == "video" or 0 <= packet.pts * packet.time_base < source_seconds)
        ]
        for repetition in range(round(duration_seconds / source_seconds)):
            for source_packet in source_packets:
                offset = round(repetition * source_seconds / source_packet.time_base)
                packet = av.Packet(bytes(source_packet))
                packet.stream = output_streams[source_packet.stream_index]
                packet.time_base = source_packet.time_base
                packet.is_keyframe = source_packet.is_keyframe
                packet.pts = source_packet.pts + offset
                packet.dts = source_packet.dts + offset
                output.mux(packet)


def write_distinct_copies(mp4_path, directory, file_count):
    """Write copies that differ in a trailing `free` box, since facetracks indexes identical files once."""
    data = Path(mp4_path).read_bytes()
    directory.mkdir()
    for index in range(file_count):
        (directory / f"{index}.mp4").write_bytes(data + struct.pack(">I4sI", 12, b"free", index))
