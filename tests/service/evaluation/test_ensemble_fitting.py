"""Fitting the ensemble's selector, beside the default selector that a fit starts from."""

import numpy as np

from portavox.engine.ensemble import Rating, Selector
from portavox.evaluation.ensemble_fitting import Trial, fit, held_out_errors


def rated(entropy, letters=40):
    return Rating(entropy * letters, letters, letters)


def test_the_default_measures_each_model_against_itself_and_prefers_words_to_none():
    choose = Selector.default({"a": 0.2, "b": 0.4}).choose
    assert choose({"a": rated(0.3), "b": rated(0.45)}) == "b"
    assert choose({"a": rated(0.3), "b": rated(0.55)}) == "a"
    assert choose({"a": rated(0.3, letters=15), "b": rated(0.55)}) == "b"
    assert choose({"a": Rating(), "b": rated(0.9)}) == "b"
    assert choose({"a": Rating(), "b": Rating()}) in "ab"


def test_a_fit_finds_each_of_three_models_its_own_rows():
    rng, usual, trials = np.random.default_rng(0), {"a": 0.1, "b": 0.3, "c": 0.5}, []
    for best in rng.choice(list(usual), 90, p=[0.7, 0.2, 0.1]):
        ratings = {
            name: rated(own + 0.2 * (name != best) + rng.normal(0, 0.02)) for name, own in usual.items()
        }
        trials.append(Trial(8, {name: 5 * (name != best) for name in usual}, ratings))
    assert held_out_errors(trials, list(usual)) == 0


def test_a_few_costly_rows_outweigh_many_cheap_ones():
    alike = {"a": rated(0.3), "b": rated(0.3)}
    trials = [Trial(30, {"a": 0, "b": 1}, alike)] * 10 + [Trial(30, {"a": 20, "b": 0}, alike)] * 2
    assert fit(trials, ["a", "b"]).choose(alike) == "b"
