"""The data side of `portavox adapt`. `portavox_models.training` does the training.

labels     rewrites a label in the model's style
clips      cuts a manifest's rows into clips, and leaves out those whose label does not match
held_back  chooses the clips to hold back, and compares two models' errors
workspace  the folder from which an interrupted run resumes
"""
