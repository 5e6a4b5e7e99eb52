import pytest

from reploss.datasets import read_coco, read_text_detections
from reploss.errors import UserError
from reploss.metrics.linking.images import link_images
from tests.datasets.samples import coco, write

CLEAN = "1 10.5 20 30 40 0.9\n2 -1 2 3 4 -0.5\n"
COMMAS = CLEAN.replace(" ", ",")


@pytest.mark.parametrize(
    "text",
    [
        CLEAN,
        COMMAS,
        CLEAN.strip(),
        CLEAN.replace(" ", "\t"),
        CLEAN.replace(" ", " , "),
        CLEAN.replace("\n", "\r\n\r\n"),
        CLEAN.replace("\n", "\r"),
        CLEAN.replace(" ", ";").replace(".", ","),
        CLEAN.replace(" ", "\t").replace(".", ","),
        "\ufeff\n" + CLEAN,
        "1.000000 10.5 20 30 40 0.9\n2.000000e+00 -1 2 3 4 -5e-1\n",
        "image_id x y w h score\n" + CLEAN,
        "# image_id x y w h score\n" + CLEAN,
        "# written by my detector, on a fine day\n" + CLEAN,
        'Results of run 7\n\n"Image ID","X","Y","Width","Height","Confidence"\n' + COMMAS + ",,,,,\n",
        "sep=,\nRun 7\n" + COMMAS,
        "picture,x,y,w,h,certainty\n" + COMMAS,
        "score,image_id,x1,y1,x2,y2,note\n0.9,1,10.5,20,40.5,60,a\n-0.5,2,-1,2,2,6,b\n",
        'image_id,note,x,y,w,h,score\n1,,10.5,20,30,40,0.9\n2,"a b, c",-1,2,3,4,-0.5\n',
        "file,width,height,xmin,ymin,xmax,ymax,score\n1,640,480,10.5,20,40.5,60,.9\n2,640,480,-1,2,2,6,-.5\n",
        ",image_id,x,y,w,h,score\n0,1,10.5,20,30,40,0.9\n1,2,-1,2,3,4,-0.5\n",
    ],
)
def test_rows_as_people_save_them(tmp_path, text):
    detections = read_text_detections(write(tmp_path / "mes résultats.txt", text))
    assert detections.boxes.tolist() == [[10.5, 20, 30, 40], [-1, 2, 3, 4]]
    assert detections.scores.tolist() == [0.9, -0.5]
    assert link_images(read_coco(write(tmp_path / "gt.json", coco())), detections, "id")[0].tolist() == [0, 1]


def test_image_ids_may_hold_commas_and_hashes(tmp_path):
    for text in ('"27,a#1",1,2,3,4,0.5\n', "27,a#1 1 2 3 4 0.5\n", "27,a#1\t1\t2\t3\t4\t0.5\n"):
        assert read_text_detections(write(tmp_path / "dt.txt", text)).image_ids.tolist() == ["27,a#1"]


@pytest.mark.parametrize("text", ["", "\n\n", "image_id,x,y,w,h,score\n"])
def test_a_file_without_rows_has_no_detections(tmp_path, text):
    assert len(read_text_detections(write(tmp_path / "dt.txt", text))) == 0


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (CLEAN + "\n3 1 2", "line 4: 3 values, expected 6.*cut short"),
        ("1 1 1 2 3 4 0.5\n", "line 1: 7 values, expected 6"),
        ("\n" + CLEAN + "3 1 2 nan 4 1\n", "line 4: .*not finite"),
        (CLEAN + "3 1 2 -3 4 1\n", "line 3: .*negative"),
        (CLEAN + "3 1 2 3 4 inf\n", "line 3: the score is inf"),
        ("1 NA NA NA NA NA\n" + CLEAN, "line 1: the x 'NA' is not a number"),
        (COMMAS + "3,1,,2,3,4\n", "line 3: the y '' is not a number"),
        ("image,u,v,w,h,score\n" + COMMAS, "line 1: the header must name"),
        ("image,score,a,b,c,d\n" + COMMAS, "line 1: the header must name"),
        ("bild,a,b,c,d,e\n" + COMMAS, "line 1: the x 'a' is not a number"),
        ("this file is not found on the server\n", "line 1: "),
    ],
)
def test_bad_rows_are_refused(tmp_path, text, message):
    with pytest.raises(UserError, match=rf"dt\.txt: {message}"):
        read_text_detections(write(tmp_path / "dt.txt", text))


@pytest.mark.parametrize(
    ("names", "values"), [("category_id", "3"), ("label", "3"), ("cls", "3"), ("label,class", "car,3")]
)
def test_a_column_of_classes_is_not_passed_over(tmp_path, names, values):
    path = write(tmp_path / "dt.csv", f"image,x,y,w,h,score,{names}\n1,2,3,4,5,0.5,{values}\n")
    assert read_text_detections(path).category_ids.tolist() == [3]


def test_decimal_commas_beside_a_quoted_separator(tmp_path):
    text = 'image;x;y;w;h;score\n"a;""1"".jpg";1,5;2;3;4;0,5\nb,2.jpg;1;2;3;4,5;0,25\n'
    detections = read_text_detections(write(tmp_path / "dt.csv", text))
    assert detections.image_ids.tolist() == ['a;"1".jpg', "b,2.jpg"]
    assert detections.boxes.tolist() == [[1.5, 2, 3, 4], [1, 2, 3, 4.5]]
    assert detections.scores.tolist() == [0.5, 0.25]
