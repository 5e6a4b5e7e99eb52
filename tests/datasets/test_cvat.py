import pytest

from reploss.errors import UserError
from tests.datasets.street import ROWS, corners, is_perfect, results, scored

BOX = '<box label="{}" occluded="0" xtl="{}" ytl="{}" xbr="{}" ybr="{}"></box>'
EXPORT = (
    '<?xml version="1.0" encoding="utf-8"?>\n<annotations><version>1.1</version><meta><job><labels>'
    "<label><name>car</name></label><label><name>person</name></label></labels></job></meta>"
    + "".join(
        f'<image id="{at}" name="f{at}.jpg" width="640" height="480">'
        + "".join(BOX.format(name, *corners(box)) for image, name, box, _ in ROWS if image == at)
        + "</image>"
        for at in range(13)
    )
    + "</annotations>"
)
FOUND = results("f{}.jpg".format, ROWS, more=lambda _, name: {"category_id": 1 + (name == "person")})


def test_an_export_is_scored(tmp_path):
    evaluation = scored(tmp_path, EXPORT, FOUND, iou=1)
    assert is_perfect(evaluation) and (evaluation.images, evaluation.reading.gt_format) == (13, "cvat")


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ('occluded="0"', 'rotation="30"', "f0.jpg: its box is no upright box"),
        ("</image>", '<polygon label="person"/></image>', "its polygon is no upright box"),
        ("</meta>", "</meta><track/>", "holds tracks"),
        ('xtl="', 'xtl="x', "f0.jpg: the xtl 'x"),
    ],
)
def test_what_would_be_misread_is_refused(tmp_path, old, new, message):
    with pytest.raises(UserError, match=message):
        scored(tmp_path, EXPORT.replace(old, new), FOUND)
