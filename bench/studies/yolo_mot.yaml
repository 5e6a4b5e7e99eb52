# RepLoss in YOLO11n, trained from nothing on the footage of mot.yaml.
config: Models/Fitted.yaml
footage: scenes
datasets: {validation: custom_val, test: custom_test}
options: {model: yolo11n.yaml, imgsz: 320, close_mosaic: 0, batch: 4, nbs: 4, workers: 0, amp: false,
  optimizer: AdamW, lr0: 0.0004, epochs: 1, warmup_epochs: 0, INPUT.MIN_SIZE_TEST: 320, INPUT.MAX_SIZE_TEST: 320,
  TEST.SUBSETS: ["height=30:,visibility=0.25:,unknown=visible", all, crowd]}
warm_up: {lr0: 0.002, lrf: 0.2, epochs: 15}
shared_warm_up: true
arms:
  baseline: {rep_gt: 0, rep_box: 0}
  reploss: {rep_gt: 0.5, rep_box: 0.5}
  reploss_4x: {rep_gt: 2, rep_box: 2}
