"""Training, and the adaptation of a Conformer to a user's recordings.

loop        the one training loop, which the starter's head uses too
adaptation  trains a low-rank update of a model on labelled clips
top_layers  the part of a model that adaptation runs with gradients
objective   the loss of any head on a batch
replay      synthetic speech on which an adapted model must stay as it was
"""
