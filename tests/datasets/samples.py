"""Writers of small files in each benchmark's format, and access to the real archives."""

import json
import struct
import tarfile
import tempfile
from functools import cache
from pathlib import Path

import numpy as np
import scipy.io

A, B, F = (100, 100, 40, 100), (300, 100, 40, 100), (900, 100, 40, 100)


@cache
def _unpack(archive):
    folder = tempfile.TemporaryDirectory()
    with tarfile.open(archive) as tar:
        tar.extractall(folder.name, filter="data")
    return folder


def unpacked(archive):
    """The folder of an archive's contents, unpacked once for the whole run."""
    return Path(_unpack(archive).name)


def write(path, content):
    path.parent.mkdir(parents=True, exist_ok=True)
    if isinstance(content, dict | list):
        content = json.dumps(content)
    path.write_bytes(content.encode() if isinstance(content, str) else content)
    return path


def coco(boxes=(A, B), images=10, **fields):
    """Annotations with these boxes in the first image."""
    return {
        "images": [
            {"id": i, "file_name": f"{i}.png", "width": 1024, "height": 512} for i in range(1, images + 1)
        ],
        "annotations": [{"image_id": 1, "category_id": 1, "bbox": b, "vis_bbox": b, **fields} for b in boxes],
        "categories": [{"id": 1, "name": "person"}],
    }


def result(box=A, score=0.9, image_id=1, category_id=1):
    return {"image_id": image_id, "category_id": category_id, "bbox": box, "score": score}


def write_vbb(path, frames, labels, compress=True):
    """`frames` holds, for each frame, a list of (object number from 1, box, visible box)."""
    fields = [(name, object) for name in ("id", "pos", "occl", "lock", "posv")]
    lists = np.empty((1, len(frames)), dtype=object)
    for index, objects in enumerate(frames):
        rows = [(number, np.array(box, float), 0, 0, np.array(seen, float)) for number, box, seen in objects]
        lists[0, index] = np.array([rows], dtype=fields) if rows else np.zeros((0, 0))
    record = {"nFrame": len(frames), "objLists": lists, "objLbl": np.array([labels], dtype=object)}
    path.parent.mkdir(parents=True, exist_ok=True)
    scipy.io.savemat(str(path), {"A": record}, appendmat=False, do_compression=compress)


def jpeg(content):
    """Bytes that begin and end as a JPEG does."""
    return b"\xff\xd8" + content + b"\xff\xd9"


def seq(frames, image_format=102, padded=False):
    header = bytearray(1024)
    header[:4] = b"\xed\xfe\0\0"
    struct.pack_into("<II", header, 568, image_format, len(frames))
    trailer = b"\1" * 8 + b"\0" * 8 * padded
    return bytes(header) + b"".join(struct.pack("<I", len(frame) + 4) + frame + trailer for frame in frames)


def voc_xml(objects, folder="VOC2007"):
    """`objects` are (class, corners, difficult). Each has a part, whose box must not be read."""

    def box(corners):
        return "<bndbox><xmin>{}</xmin><ymin>{}</ymin><xmax>{}</xmax><ymax>{}</ymax></bndbox>".format(
            *corners
        )

    body = "".join(
        f"<object><part><name>head</name>{box((1, 1, 2, 2))}</part><name>{name}</name>"
        f"<difficult>{difficult}</difficult>{box(corners)}</object>"
        for name, corners, difficult in objects
    )
    size = "<size><width>500</width><height>375</height></size>"
    return f"<annotation><folder>{folder}</folder>{size}{body}</annotation>"


def odgt(*records):
    return "".join(json.dumps(record) + "\n" for record in records)
