import warnings

import pytest
from fontTools.fontBuilder import FontBuilder
from fontTools.pens.ttGlyphPen import TTGlyphPen
from matplotlib import font_manager

from reploss.metrics import evaluate
from reploss.report import fonts, write_report
from reploss.report.figures import add_legend, new_figure, render_figure
from tests.metrics.oracle import random_scene


@pytest.fixture(autouse=True)
def a_font_with_one_letter(tmp_path, monkeypatch):
    """The machine's only fonts are a damaged one, and one that has 人."""
    pen = TTGlyphPen(None)
    pen.moveTo((0, 0))
    pen.lineTo((500, 800))
    pen.lineTo((1000, 0))
    pen.closePath()
    glyphs = {".notdef": TTGlyphPen(None).glyph(), "uni4EBA": pen.glyph()}
    builder = FontBuilder(1000)
    builder.setupGlyphOrder(list(glyphs))
    builder.setupCharacterMap({ord("人"): "uni4EBA"})
    builder.setupGlyf(glyphs)
    builder.setupHorizontalMetrics(dict.fromkeys(glyphs, (1000, 0)))
    builder.setupHorizontalHeader(ascent=800, descent=-200)
    builder.setupNameTable({"familyName": "One Letter", "styleName": "Regular", "psName": "OneLetter"})
    builder.setupOS2()
    builder.setupPost()
    builder.save(tmp_path / "one.ttf")
    (tmp_path / "damaged.ttf").write_bytes(b"not a font")
    monkeypatch.setattr(font_manager, "findSystemFonts", lambda: list(map(str, tmp_path.glob("*.ttf"))))
    fonts._installed.cache_clear()
    fonts._family_with.cache_clear()
    with warnings.catch_warnings():
        warnings.filterwarnings("error", "Glyph .* missing")
        yield
    fonts._installed.cache_clear()
    fonts._family_with.cache_clear()


@pytest.mark.parametrize(("label", "drawn"), [("é 人", "é 人"), ("行人", "\\u884c人")])
def test_a_letter_comes_from_an_installed_font_or_is_spelt_out_with_a_warning(label, drawn, caplog):
    figure, (axes,) = new_figure()
    add_legend(axes, axes.plot([0, 1]), [label])
    for kind in ("png", "pdf", "svg"):
        render_figure(figure, kind)
    assert axes.get_legend().get_texts()[0].get_text() == drawn
    assert caplog.text.count("no installed font has all the letters of '行人'") == (label != drawn)


def test_the_report_numbers_the_detectors_that_it_cannot_name(tmp_path, caplog):
    evaluation = evaluate(*random_scene(0), subsets=["all"])
    page = write_report({"人": evaluation, "基线": evaluation}, tmp_path / "out", resamples=20)
    for text in (page.read_text(encoding="utf-8"), caplog.text):
        assert text.count("no installed font has all the letters of 基线 (detector 2);") == 1
