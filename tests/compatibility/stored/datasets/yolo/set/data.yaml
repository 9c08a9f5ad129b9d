# Model-labelled: provenance.json names the model, and review.csv says what to check.
train: images/train
val: images/val
names:
  0: red
  1: green
  2: blue
