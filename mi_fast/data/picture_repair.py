"""Gets at the pixels of a file that Pillow refuses and a viewer shows.

Pillow's own switch for this, LOAD_TRUNCATED_IMAGES, acts on the whole process and would not tell which files needed it.
"""

import zlib

JPEG_START = b"\xff\xd8"
JPEG_END = b"\xff\xd9"
PNG_START = b"\x89PNG\r\n\x1a\n"

_PNG_CHUNKS_THAT_SHOW = (b"IHDR", b"PLTE", b"tRNS", b"eXIf", b"IDAT", b"IEND")
_JPEG_START_OF_SCAN = 0xDA
# Comments and application segments, but for E1, which has the rotation, and EE, which says what the channels are.
_JPEG_METADATA = {*range(0xE0, 0xF0), 0xFE} - {0xE1, 0xEE}


def _png_without_metadata(data: bytes) -> bytes:
    """Checksums are written anew, since viewers ignore a wrong one."""
    kept = [PNG_START]
    offset = len(PNG_START)
    while offset < len(data):
        # A chunk is its length, its name, its content and a checksum. All but the content take four bytes.
        length = data[offset : offset + 4]
        name = data[offset + 4 : offset + 8]
        if not name.isalpha():
            break
        end = offset + 8 + int.from_bytes(length)
        if name in _PNG_CHUNKS_THAT_SHOW:
            chunk = data[offset + 4 : end]
            checksum = zlib.crc32(chunk).to_bytes(4) if end <= len(data) else b""
            kept += [length, chunk, checksum]
        offset = end + 4
    return b"".join(kept)


def _jpeg_without_metadata(data: bytes) -> bytes:
    kept = [JPEG_START]
    offset = len(JPEG_START)
    # A segment is 0xFF, its marker, and its content, whose first two bytes give its length.
    while offset + 4 <= len(data) and data[offset] == 0xFF and data[offset + 1] != _JPEG_START_OF_SCAN:
        marker = data[offset + 1]
        end = offset + 2 + int.from_bytes(data[offset + 2 : offset + 4])
        if marker not in _JPEG_METADATA:
            kept.append(data[offset:end])
        offset = end
    return b"".join([*kept, data[offset:]])


def without_metadata(data: bytes) -> bytes:
    """The same picture, without the comments and profiles that may be too large or malformed."""
    if data.startswith(PNG_START):
        return _png_without_metadata(data)
    if data.startswith(JPEG_START):
        return _jpeg_without_metadata(data)
    return data
