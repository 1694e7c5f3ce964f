"""A user's file, plain, gzipped or zipped and in any encoding, as UTF-8 with one kind of line end."""

import gzip
import io
import re
import unicodedata
import zipfile
import zlib
from collections.abc import Iterator
from pathlib import Path

from charset_normalizer import from_bytes

from atmos_dagster.errors import InputError

MAX_BYTES = 300_000_000
CHARACTERS_AT_ONCE = 10_000_000
GZIP_SIGNATURE = b"\x1f\x8b"
# What agencies and operating systems pack beside the data.
NOT_DATA = re.compile(
    r"(^|/)(\.|__macosx)|meta(data|daten)|read_?me|licen[cs]e|notes?\.txt$|(^|/)(stations|sources|elements)\.txt$"
    r"|\.(html?|pdf|xml|json|md|png|jpg)$",
    re.IGNORECASE,
)


def normalised(text: str) -> bytes:
    return unicodedata.normalize("NFKC", text).replace("−", "-").replace("\ufeff", "").encode()


def _require_small(size_bytes: int, path: Path) -> None:
    if size_bytes > MAX_BYTES:
        raise InputError(f"{path} is above the limit of {MAX_BYTES // 10**6} MB. Keep only the columns that are used.")


def _as_utf8(content: bytes, path: Path) -> bytes:
    _require_small(len(content), path)
    # The guesses come best first, but other encodings hardly ever happen to be valid UTF-8.
    guess = min(from_bytes(content), key=lambda each: "utf_8" not in each.could_be_from_charset, default=None)
    if guess is None:
        raise InputError(f"{path} is not a text file. Save the table as CSV.")
    text = io.TextIOWrapper(io.BytesIO(content), guess.encoding, errors="replace")
    del guess  # it holds the whole text
    return b"".join(map(normalised, iter(lambda: text.read(CHARACTERS_AT_ONCE), "")))


def read_utf8(path: Path) -> bytes:
    try:
        with path.open("rb") as file:
            is_gzipped = file.peek(2).startswith(GZIP_SIGNATURE)  # a browser may unpack a file and keep its name
            return _as_utf8((gzip.open(file) if is_gzipped else file).read(MAX_BYTES + 1), path)
    except (OSError, EOFError, zlib.error) as error:
        raise InputError(f"{path} cannot be read ({error}). Copy or download it again.") from None


def read_zipped(path: Path) -> Iterator[tuple[Path, bytes]]:
    """The data files in a zip, each with a name for messages."""
    try:
        with zipfile.ZipFile(path) as archive:
            members = [each for each in archive.infolist() if not each.is_dir() and not NOT_DATA.search(each.filename)]
            if not members:
                raise InputError(f"{path} holds only notes and metadata. Unpack it, and name the table itself.")
            _require_small(sum(each.file_size for each in members), path)
            for member in members:
                name = Path(f"{path}/{member.filename}")
                yield name, _as_utf8(archive.read(member), name)
    except (OSError, EOFError, RuntimeError, zlib.error, zipfile.BadZipFile) as error:
        raise InputError(f"{path} cannot be read as a zip ({error}). Download it again, or unpack it.") from None
