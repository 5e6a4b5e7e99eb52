import re


def test_the_example_in_the_manual_runs(request):
    manual = (request.config.rootpath / "docs" / "losses.md").read_text(encoding="utf-8")
    scope = {}
    exec(re.search(r"```python\n(.*?)```", manual, re.DOTALL)[1], scope)
    assert scope["rep_gt"] > 0 and scope["rep_box"] > 0
    assert scope["pred_boxes"].grad.any() and scope["residuals"].grad.any()
