"""The canary checks a model that is serving, by sending a known clip down the path that requests take.

Begin at `canary.py`. `comparison.py` judges the results, and `step_down.py` acts on a mismatch.
The server decides when it runs.
"""
