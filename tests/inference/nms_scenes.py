"""Annotations and a detector's raw boxes, saved in every format."""

import json
from collections import defaultdict

import numpy as np
from PIL import Image

WIDTH, HEIGHT = 800, 400


def scenes(images=30, duplicates=lambda image: True, seed=0):
    """People and rows of (image from 1, class, x, y, w, h, score).

    The first two people overlap at IoU 0.43, and a duplicate overlaps its person at 0.6 to 1.
    """
    random, people, rows = np.random.default_rng(seed), [], []
    for image in range(1, images + 1):
        top = int(random.integers(20, 200))
        for left in (100, 116, 300, 500, 700):
            people.append((image, left, top, 40, 100))
            if left == 700:
                continue
            shifts = [
                0,
                *random.integers(-5, 6, 3 * duplicates(image)).clip(
                    *{100: (-5, 0), 116: (0, 5)}.get(left, (-5, 5))
                ),
            ]
            best = random.uniform(0.5, 0.99)
            for at, shift in enumerate(shifts):
                score = round(best * (random.uniform(0.9, 0.99) if at else 1), 4)
                rows.append((image, 1, left + int(shift), top, 40, 100, score))
        rows.append((image, 1, 600, top, 30, 90, round(random.uniform(0, 0.6), 4)))
    return people, rows


def save(path, content):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_bytes((content if isinstance(content, str) else json.dumps(content)).encode())
    return path


def coco_truth(folder, people, name=lambda image: f"pic{image}.jpg", video=None, person="person"):
    images = [
        {"id": image, "file_name": name(image), "width": WIDTH, "height": HEIGHT}
        | ({"video_id": video(image)} if video else {})
        for image in sorted({image for image, *_ in people})
    ]
    boxes = [
        {"id": at, "image_id": image, "category_id": 1, "bbox": box}
        for at, (image, *box) in enumerate(people)
    ]
    categories = [{"id": 1, "name": person}, {"id": 2, "name": "horse"}]
    return save(folder / "gt.json", {"images": images, "annotations": boxes, "categories": categories})


def objects(rows):
    return [
        {"image_id": image, "category_id": kind, "bbox": box, "score": score, "track": {"n": at}}
        for at, (image, kind, *box, score) in enumerate(rows)
    ]


def with_horses(rows):
    """A surer box of another class on every third, which must not suppress it."""
    return [
        each
        for at, row in enumerate(rows)
        for each in [row] + [(row[0], 2, *row[2:6], 0.999)] * (at % 3 == 0)
    ]


def text(rows, form, header=""):
    fields = (
        {"i": i, "k": k, "x": x, "y": y, "w": w, "h": h, "x2": x + w, "y2": y + h, "s": s}
        for i, k, x, y, w, h, s in rows
    )
    return header + "".join(form.format(**each) for each in fields)


def by_image(rows):
    grouped = defaultdict(list)
    for row in rows:
        grouped[row[0]].append(row)
    return grouped.items()


def one_file(name, content):
    return lambda folder, people, rows: (coco_truth(folder, people), save(folder / name, content(rows)), {})


def coco_data_set(rows):
    images = [{"id": image, "file_name": f"pic{image}.jpg"} for image, _ in by_image(rows)]
    return {"info": "mine", "images": images, "annotations": objects(with_horses(rows))}


def odgt(rows):
    records = (
        {
            "ID": image,
            "width": WIDTH,
            "height": HEIGHT,
            "dtboxes": [{"box": each[2:6], "score": each[6], "tag": each[1]} for each in found],
        }
        for image, found in by_image(with_horses(rows))
    )
    return "\n".join(map(json.dumps, records))


def spreadsheet(rows):
    form = '"a b";{s};pic{i}.jpg;{x};{y};{x2};{y2};{k}\r\n'
    header = "\ufeffRun 7\r\nnote;confidence;file;xmin;ymin;xmax;ymax;class\r\n"
    return text(with_horses(rows), form, header).replace(";0.", ";0,")


def corners(folder, people, rows):
    content = text(rows, "  {i} {x},{y} {x2},{y2} {s},\n", "# made by hand\n\n")
    return coco_truth(folder, people), save(folder / "dt.txt", content), {"box_format": "xyxy"}


def mot(folder, people, rows):
    half = people[-1][0] // 2
    for name, first in (("a", 0), ("b", half)):
        truth, found = (
            [(i - first, *rest) for i, *rest in each if first < i <= first + half] for each in (people, rows)
        )
        lines = (f"{i},{at},{x},{y},{w},{h},1,1,1\n" for at, (i, x, y, w, h) in enumerate(truth))
        save(folder / "MOT" / name / "gt/gt.txt", "".join(lines))
        save(folder / "dt" / f"{name}.txt", text(found, "{i},-1,{x},{y},{w},{h},{s},-1,-1,-1\n"))
    return folder / "MOT", folder / "dt", {}


def yolo(folder, people, rows):
    def line(kind, x, y, w, h, *score):
        values = kind, (x + w / 2) / WIDTH, (y + h / 2) / HEIGHT, w / WIDTH, h / HEIGHT, *score
        return " ".join(map(str, values)) + "\n"

    (folder / "set/images/val").mkdir(parents=True)
    for image, boxes in by_image(people):
        Image.new("1", (WIDTH, HEIGHT)).save(folder / f"set/images/val/pic{image}.png")
        save(folder / f"set/labels/val/pic{image}.txt", "".join(line(0, *box) for _, *box in boxes))
    for image, found in by_image(with_horses(rows)):
        save(
            folder / f"run/labels/pic{image}.txt", "".join(line(kind - 1, *rest) for _, kind, *rest in found)
        )
    return save(folder / "set/data.yaml", "val: images/val\nnames: [person, horse]\n"), folder / "run", {}


def voc(folder, people, rows):
    save(folder / "dt/rider.txt", text(rows, "pic{i} {s} {x} {y} {x2} {y2}\n"))
    save(folder / "dt/horse.txt", text(rows[::3], "pic{i} 0.999 {x} {y} {x2} {y2}\n"))
    return coco_truth(folder, people, person="rider"), folder / "dt", {"protocol": "voc"}


def caltech(folder, people, rows):
    """Every thirtieth frame is scored, and the last video has no rows."""

    def name(image):
        return f"set06/V000/I{30 * image - 1:05d}.jpg" if image <= people[-1][0] else "set06/V001/I00029.jpg"

    frames = [(30 * image - early, *rest) for image, *rest in rows for early in (0, 1)]
    save(folder / "dt/set06/V000.txt", text(frames, "{i} {x} {y} {w} {h} {s}\n"))
    save(folder / "dt/set06/V001.txt", "")
    return coco_truth(folder, [*people, (999, 50, 50, 40, 100)], name), folder / "dt", {}


FORMATS = {
    "coco": one_file("dt.json", lambda rows: objects(with_horses(rows))),
    "coco data set": one_file("dt.json", coco_data_set),
    "json lines": one_file("dt.jsonl", lambda rows: "\n".join(map(json.dumps, objects(rows)))),
    "odgt": one_file("dt.odgt", odgt),
    "text": one_file("dt.txt", lambda rows: text(rows[::-1], "{i} {x} {y} {w} {h} {s}\n")),
    "quoted": one_file(
        "dt.csv", lambda rows: text(rows, '{i},"[{x}, {y}, {w}, {h}]","{s}"\n', "image_id,bbox,score\n")
    ),
    "spreadsheet": one_file("dt.csv", spreadsheet),
    "corners": corners,
    "mot": mot,
    "yolo": yolo,
    "voc": voc,
    "caltech": caltech,
}
"""Each saves people and rows in a folder, and returns both paths and the options that scoring needs."""
