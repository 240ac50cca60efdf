"""Files of sound and of pictures.

A JPEG is decoded by libjpeg-turbo, as in TensorFlow. Pillow's binding of it cannot choose the fast
transform that is TensorFlow's default, and would be off by a few levels.
"""

import importlib
import io
import struct
from typing import Any, Literal

import numpy as np

from anabranch.dataflow.strings import Array, expect_room
from anabranch.importers.tensorflow.host.declaring import host_op, scalar_shape, single
from anabranch.importers.tensorflow.ops.common import expect
from anabranch.support.errors import UnsupportedError
from anabranch.tracing.tensor import Tensor

Channels = Literal[0, 1, 3, 4]

_PCM, _SAMPLE_BITS = 1, 16
_WAV_FORMAT = struct.Struct("<HHiIHH")
_GREY_WEIGHTS = np.array([9797, 19234, 3737])  # libpng's for 0.299, 0.587 and 0.114, in 15 bits
_COLOR_SPACES = {"gamma", "srgb", "chromaticity", "icc_profile"}  # they change those weights
_PNG_DEPTH_AT = 24
_UINT8 = np.dtype("uint8")


def _audio_shapes(_: Tensor, *, desired_channels: int, desired_samples: int) -> list[Any]:
    return [[None if size < 0 else size for size in (desired_samples, desired_channels)], ()]


@host_op("DecodeWav", "contents: string -> audio: float32, sample_rate: int32", _audio_shapes)
def decode_wav(
    contents: Array, *, desired_channels: int = -1, desired_samples: int = -1
) -> tuple[Array, int]:
    content, chunks, position = single(contents, "contents"), {}, 12
    expect(content[:4] + content[8:12] == b"RIFFWAVE", "the string is not a WAV file")
    while position + 8 <= len(content):
        name, size = struct.unpack_from("<4sI", content, position)
        chunks[name], position = content[position + 8 : position + 8 + size], position + 8 + size
        expect(name != b"data" or position <= len(content), "the WAV file ends early")
    expect(len(chunks.get(b"fmt ", b"")) >= 16 and b"data" in chunks, "the WAV file lacks a part")
    kind, channels, rate, _, _, bits = _WAV_FORMAT.unpack_from(chunks[b"fmt "])
    expect((kind, bits) == (_PCM, _SAMPLE_BITS) and channels > 0, "the WAV file is not 16-bit PCM")
    count = len(chunks[b"data"]) // (2 * channels)
    samples = np.frombuffer(chunks[b"data"], "<i2", count * channels).reshape(count, channels)
    rows = count if desired_samples < 0 else desired_samples
    columns = channels if desired_channels < 0 else desired_channels
    expect_room(4 * max(rows, 1) * columns)
    audio = np.zeros((rows, columns), np.float32)
    audio[:count] = samples[:rows, np.minimum(np.arange(columns), channels - 1)] / 2**15
    return audio, rate


@host_op("EncodeWav", "audio: float32, sample_rate: int32 -> contents: string", scalar_shape)
def encode_wav(audio: Array, sample_rate: Array) -> bytes:
    rate = single(sample_rate, "sample_rate")
    expect(audio.ndim == 2, f"the audio needs samples and channels, found shape {audio.shape}")
    channels, scaled = audio.shape[1], np.nan_to_num(audio).astype(float) * 2**15
    expect(
        0 < channels < 2**15 and 0 < rate * channels < 2**31, "the rate or the channels do not fit"
    )
    expect_room(2 * audio.size)
    samples = np.trunc(scaled + np.copysign(0.5, scaled)).clip(-(2**15), 2**15 - 1).astype("<i2")
    form = _WAV_FORMAT.pack(_PCM, channels, rate, 2 * rate * channels, 2 * channels, _SAMPLE_BITS)
    return _chunk(b"RIFF", b"WAVE" + _chunk(b"fmt ", form) + _chunk(b"data", samples.tobytes()))


def _chunk(name: bytes, content: bytes) -> bytes:
    return name + len(content).to_bytes(4, "little") + content


def _decoder(name: str) -> Any:
    try:
        return importlib.import_module(name)
    except ImportError:
        raise UnsupportedError("decoding images needs: pip install 'anabranch[images]'") from None


def _jpeg(content: bytes, channels: int, is_fast: bool, is_fancy: bool) -> Array:
    jpeg = _decoder("simplejpeg")
    height, width, space, _ = jpeg.decode_jpeg_header(content)
    expect(channels != 4, "a JPEG has 1 channel or 3")
    expect_room(3 * height * width)
    if space in ("CMYK", "YCCK"):
        raise UnsupportedError("a JPEG in CMYK is not implemented")
    wanted = "GRAY" if channels == 1 or (space == "Gray" and not channels) else "RGB"
    return jpeg.decode_jpeg(content, wanted, fastdct=is_fast, fastupsample=not is_fancy)


def _png(content: bytes, channels: int) -> Array:
    try:
        image = _decoder("PIL.PngImagePlugin").PngImageFile(io.BytesIO(content))
        expect_room(4 * image.width * image.height)
        pixels = np.array(image.convert("RGBA"))
    except (OSError, SyntaxError, EOFError, struct.error) as error:
        raise ValueError(f"the PNG file is damaged: {error}") from None
    is_grey = image.mode in ("1", "L", "LA")
    if not channels:
        channels = (
            3 + ("transparency" in image.info) if image.mode == "P" else len(image.getbands())
        )
    is_corrected = channels == 1 and not is_grey and _COLOR_SPACES & image.info.keys()
    if content[_PNG_DEPTH_AT] > 8 or is_corrected:
        raise UnsupportedError(
            "a PNG of 16 bits, or as grey from a color space, is not implemented"
        )
    if not image.has_transparency_data:
        pixels[..., 3] = 2 ** content[_PNG_DEPTH_AT] - 1  # TensorFlow does not scale it to 8 bits
    if channels == 1:
        return (pixels[..., :3] @ _GREY_WEIGHTS >> 15)[..., None]
    return pixels[..., [0, 3]] if channels == 2 else pixels[..., :channels]


def _image(contents: Array, channels: int, is_fast: bool = True, is_fancy: bool = True) -> Array:
    """Each op takes every format, whatever its name."""
    content = single(contents, "contents")
    if content.startswith(b"\xff\xd8\xff"):
        return _jpeg(content, channels, is_fast, is_fancy)
    if content.startswith(b"\x89PNG"):
        return _png(content, channels)
    if content.startswith((b"GIF8", b"BM", b"RIFF")):
        raise UnsupportedError("only JPEG and PNG images are implemented")
    raise ValueError(f"{content!r:.40} is not the start of an image file")


def _image_shape(_: Tensor, *, channels: int, dtype: Any = _UINT8, **__: Any) -> list[Any]:
    if dtype != _UINT8:
        raise UnsupportedError(f"decoding an image to {dtype} is not implemented")
    return [(None, None, channels or None)]


@host_op(
    "DecodeJpeg", "contents: string -> image: uint8", _image_shape, ignores="acceptable_fraction"
)
def decode_jpeg(
    contents: Array,
    *,
    channels: Channels = 0,
    ratio: Literal[1] = 1,
    fancy_upscaling: bool = True,
    try_recover_truncated: Literal[False] = False,
    dct_method: Literal["", "INTEGER_FAST", "INTEGER_ACCURATE"] = "",
) -> Array:
    return _image(contents, channels, dct_method != "INTEGER_ACCURATE", fancy_upscaling)


@host_op("DecodePng", "contents: string -> image: dtype=uint8", _image_shape)
@host_op(
    "DecodeImage",
    "contents: string -> image: dtype=uint8",
    _image_shape,
    ignores="expand_animations",
)
def decode_image(contents: Array, *, channels: Channels = 0, dtype: Any = _UINT8) -> Array:
    return _image(contents, channels)
