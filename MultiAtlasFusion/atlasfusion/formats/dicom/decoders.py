"""pydicom's decoders, with imagecodecs as their plugin for the JPEG family.

The plugins that pydicom brings hold the GIL, and take five times as long over JPEG Lossless, which archives use most.
"""

from functools import cache
from pathlib import Path

from pydicom import uid
from pydicom.pixels import get_decoder
from pydicom.pixels.decoders.base import Decoder, DecodeRunner

from atlasfusion.errors import InputError

_JPEGS = (*uid.JPEGTransferSyntaxes, *uid.JPEGLSTransferSyntaxes, *uid.JPEG2000TransferSyntaxes)


def decoder_for(syntax: uid.UID, path: Path) -> Decoder:
    """Return the decoder of a file's transfer syntax.

    Raises:
        InputError: There is none.
    """
    # Not RLE, because damaged RLE data can crash imagecodecs.
    if syntax in (*uid.UncompressedTransferSyntaxes, uid.RLELossless):
        return get_decoder(syntax)
    if syntax in _JPEGS:
        return _with_plugin(syntax)
    raise InputError(f"{path} is compressed in a way that cannot be read here ({syntax.name}). Export it uncompressed.")


def is_available(syntax: uid.UID) -> bool:
    """pydicom asks this of the module of each plugin."""
    return syntax in _JPEGS


@cache
def _with_plugin(syntax: uid.UID) -> Decoder:
    # A decoder of our own, since pydicom's are shared with the rest of the program.
    decoder = Decoder(syntax)
    decoder.add_plugin("imagecodecs", (__name__, "_decode_frame"))
    return decoder


def _decode_frame(data: bytes, runner: DecodeRunner) -> bytes:
    """Return one frame of grey values. pydicom then corrects their sign and their unused bits."""
    import imagecodecs  # Slow to import, and most scans are not compressed.

    syntax = runner.transfer_syntax
    if syntax in uid.JPEGTransferSyntaxes:
        frame = imagecodecs.jpeg8_decode(data)
    elif syntax in uid.JPEGLSTransferSyntaxes:
        frame = imagecodecs.jpegls_decode(data)
    else:
        frame = imagecodecs.jpeg2k_decode(data)
    if frame.shape != (runner.rows, runner.columns):
        raise ValueError("the compressed image has another size than the header states")
    runner.set_option("bits_allocated", 8 * frame.itemsize)
    return frame.tobytes()
