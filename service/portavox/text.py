"""Text made fit for comparing."""

import re
import unicodedata


def comparable(text: str) -> str:
    """The words that a word error rate counts: no case, and no punctuation but apostrophes inside words."""
    text = re.sub("[‘’ʼ`´]", "'", unicodedata.normalize("NFC", text))
    text = unicodedata.normalize("NFKC", text).casefold()
    text = "".join(mark for mark in text if unicodedata.category(mark) != "Cf")
    text = "".join(" " if unicodedata.category(mark)[0] == "P" and mark != "'" else mark for mark in text)
    return " ".join(re.sub(r"(?<!\w)'|'(?!\w)", " ", text).split())
