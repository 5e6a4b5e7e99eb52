# RepLoss in YOLO11n, trained from nothing on generated crowds. The config gives the data and the test size.
config: Demo/reploss_small.yaml
scenes: {train: 500, val: 100, test: 400}
datasets: {validation: citypersons_val, test: custom_test}
options: {model: yolo11n.yaml, imgsz: 384, rect: true, batch: 4, nbs: 4, workers: 0, amp: false,
  optimizer: AdamW, lr0: 0.0005, epochs: 1, warmup_epochs: 0}
warm_up: {lr0: 0.002, lrf: 0.3, epochs: 6}
shared_warm_up: true
arms:
  baseline: {rep_gt: 0, rep_box: 0}
  reploss: {rep_gt: 0.5, rep_box: 0.5}
  reploss_4x: {rep_gt: 2, rep_box: 2}
