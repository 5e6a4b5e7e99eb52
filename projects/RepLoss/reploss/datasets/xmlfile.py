"""XML within limits, with errors that name the file and the place."""

from pathlib import Path
from xml.etree import ElementTree

from reploss.datasets.arrays import MAX_COORDINATE
from reploss.errors import UserError
from reploss.files import read_bytes

MAX_XML_BYTES = 2**24

_TOO_DEEP = "/".join("*" * 16)


def read_xml(path: Path, root_tag: str) -> ElementTree.Element:
    data = read_bytes(path, MAX_XML_BYTES)
    if b"<!ENTITY" in data.replace(b"\0", b""):  # Without its zeros, UTF-16 is caught too.
        raise UserError(f"{path}: declares XML entities, which are not expanded")
    try:
        root = ElementTree.fromstring(data.lstrip())
    except (ElementTree.ParseError, ValueError, LookupError) as error:
        raise UserError(f"{path}: malformed or cut short: {error}") from None
    if root.tag != root_tag:
        raise UserError(f"{path}: the root element is {root.tag!r}, not {root_tag!r}")
    if root.find(_TOO_DEEP) is not None:
        raise UserError(f"{path}: the XML is nested too deeply")
    return root


def pixels(path: Path, place: str, name: str, text: str) -> float:
    try:
        if abs(value := float(text)) <= MAX_COORDINATE:
            return value
    except ValueError:
        pass
    raise UserError(f"{path}: {place}: the {name} {text[:40]!r} is not a number of pixels")
