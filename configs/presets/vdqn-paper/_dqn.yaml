extends: _shared.yaml
algo:
  loss: huber
  epsilon: {schedule: linear, start: 1.0, end: 0.1, decay: 30, unit: episodes}
