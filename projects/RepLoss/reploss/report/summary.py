"""The numbers of a report, as the plain data that both `report.json` and the page are made from."""

from collections.abc import Mapping
from typing import Any

from reploss.metrics import Diagnosis, Estimate, Evaluation, overlap_shares
from reploss.metrics.bootstrap import resample
from reploss.metrics.comparison import Comparison, differences


def summarise(
    evaluations: Mapping[str, Evaluation],
    diagnoses: Mapping[str, Diagnosis],
    subset: str,
    resamples: int,
    seed: int,
) -> dict[str, Any]:
    samples = dict(zip(evaluations, resample(list(evaluations.values()), resamples, seed), strict=True))
    baseline_name = next(iter(evaluations))
    baseline, baseline_diagnosis = evaluations[baseline_name], diagnoses[baseline_name]
    detectors = {}
    for name, evaluation in evaluations.items():
        subsets = evaluation.to_dict()["subsets"]
        for subset_name, by_metric in samples[name].items():
            entry = subsets[subset_name]
            for metric, values in by_metric.items():
                estimate = Estimate.of(entry[metric], values)
                entry[f"{metric}_interval"] = [estimate.low, estimate.high]
        diagnosis = diagnoses[name]
        detectors[name] = {"subsets": subsets, "errors": diagnosis.to_dict()}
        if name != baseline_name:
            changes = differences(baseline, evaluation, samples[baseline_name], samples[name])
            detectors[name]["against_baseline"] = {
                "subsets": Comparison(baseline, evaluation, changes, resamples, seed).to_dict()["subsets"],
                "fixed": int((baseline_diagnosis.missed & ~diagnosis.missed).sum()),
                "broken": int((diagnosis.missed & ~baseline_diagnosis.missed).sum()),
            }
    annotations = baseline_diagnosis.matches.annotations
    loose, tight = overlap_shares(annotations, (0.1, 0.3))
    return {
        **baseline.settings(),
        "resamples": resamples,
        "seed": seed,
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
        },
        "detectors": detectors,
    }
