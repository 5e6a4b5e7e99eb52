# RepLoss in YOLO11n, trained from nothing on generated crowds. The config gives the data and the test size.
config: Demo/reploss_small.yaml
scenes: {train: 1000, val: 400, test: 800}
datasets: {validation: citypersons_val, test: custom_test}
options: {model: yolo11n.yaml, imgsz: 384, rect: true, batch: 8, nbs: 8, epochs: 2, warmup_epochs: 0, optimizer: AdamW, lr0: 0.002, workers: 0, amp: false}
warm_up: {epochs: 4, lrf: 1}
arms:
  baseline: {rep_gt: 0, rep_box: 0}
  reploss: {rep_gt: 0.5, rep_box: 0.5}
  reploss_4x: {rep_gt: 2, rep_box: 2}
