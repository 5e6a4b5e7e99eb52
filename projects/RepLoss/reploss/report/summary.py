"""The numbers of a report, as the plain data that both `report.json` and the page are made from."""

from collections.abc import Mapping
from typing import Any

from reploss.metrics import Diagnosis, Evaluation, error_budget, nms_shares, overlap_shares
from reploss.metrics.bootstrap import Bootstrap
from reploss.metrics.comparison import Comparison
from reploss.report.advice import advise


def summarise(
    evaluations: Mapping[str, Evaluation],
    diagnoses: Mapping[str, Diagnosis],
    subset: str,
    bootstrap: Bootstrap,
) -> dict[str, Any]:
    baseline_name = next(iter(evaluations))
    baseline, baseline_diagnosis = evaluations[baseline_name], diagnoses[baseline_name]
    annotations = baseline_diagnosis.matches.annotations
    deleted = nms_shares(annotations)
    detectors = {}
    for position, (name, evaluation) in enumerate(evaluations.items()):
        subsets = evaluation.to_dict()["subsets"]
        for subset_name, by_metric in bootstrap.scores(position).items():
            subsets[subset_name] |= {
                f"{metric}_interval": each.interval for metric, each in by_metric.items()
            }
        diagnosis, budget = diagnoses[name], error_budget(evaluation, subset)
        detectors[name] = {
            "summary": advise(diagnosis, budget, deleted),
            "read": evaluation.reading.to_dict(),
            "subsets": subsets,
            "budget": budget.to_dict(),
            "errors": diagnosis.to_dict(),
        }
        if position:
            comparison = Comparison(
                baseline, evaluation, bootstrap.differences(0, position), bootstrap.resampling
            )
            detectors[name]["against_baseline"] = {
                "subsets": comparison.to_dict()["subsets"],
                "fixed": int((baseline_diagnosis.missed & ~diagnosis.missed).sum()),
                "broken": int((diagnosis.missed & ~baseline_diagnosis.missed).sum()),
            }
    loose, tight = overlap_shares(annotations, (0.1, 0.3))
    return {
        **baseline.settings(),
        **bootstrap.resampling.to_dict(),
        "baseline": baseline_name,
        "analysis": {
            "subset": subset,
            "class": annotations.class_names[annotations.classes[baseline_diagnosis.targets[0]]],
            "fppi": baseline_diagnosis.fppi,
        },
        "overlap": {
            "people": int((~annotations.ignore).sum()),
            "above_iou_0.1": loose,
            "above_iou_0.3": tight,
            "deleted_by_nms": deleted,
        },
        "detectors": detectors,
    }
