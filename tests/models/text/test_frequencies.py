import wordfreq

from portavox_models.text.frequencies import frequency_bands, word_frequencies


def test_frequencies_are_wordfreqs():
    assert word_frequencies("de") == wordfreq.get_frequency_dict("de", "small")


def test_croatian_is_read_as_serbo_croatian_and_maltese_is_not_listed():
    assert frequency_bands("hr") == wordfreq.get_frequency_list("sh", "small")
    assert frequency_bands("mt") is None
    assert word_frequencies("mt") == {}
