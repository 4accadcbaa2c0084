"""Refuses a request whose formatting cannot be done, or whose other fields would defeat its redaction."""

from portavox.errors import RequestError
from portavox.pipeline.formatting.numbers import NUMBER_LANGUAGES, read_digits
from portavox.pipeline.formatting.redaction import vocabulary
from portavox.pipeline.formatting.rules import compile_replacements
from portavox.pipeline.resolved_request import ResolvedRequest
from portavox.transcript import UNDETERMINED


def check_formatting(resolved: ResolvedRequest, language_param: str = "language") -> None:
    """Make the checks that need no audio. The stage checks the languages that it finds in the speech."""
    request = resolved.request
    if request.replace:
        compile_replacements(tuple(request.replace))
    if not request.redact:
        return
    if not resolved.translates:  # a translation is in English
        known = resolved.model.languages
        only_choices = known if NUMBER_LANGUAGES.isdisjoint(known) and not resolved.members else ()
        for language in resolved.languages or only_choices:
            check_redactable(language, language_param)
    for position, keyword in enumerate(request.keywords, 1):
        if _hides_secret(keyword, "email" in request.redact):
            message = (
                f"Keyword {position} would respell digits or part of an address, which defeats redaction."
            )
            raise RequestError(f"{message} Use `replace`, which comes after it.", param="keywords")


def check_redactable(language: str, param: str = "language") -> None:
    if language not in NUMBER_LANGUAGES:
        readable = ", ".join(sorted(NUMBER_LANGUAGES))
        message = f"Speech in {language!r} cannot be redacted. Numbers can be read only in {readable}."
        raise RequestError(message, "unsupported_language", param)


def language_of_rules(identified: str, resolved: ResolvedRequest) -> str:
    """Return the language whose rules apply. With redaction on, raise if the text is in an unreadable one."""
    if resolved.request.redact and identified != UNDETERMINED:
        check_redactable(identified)
    return identified if resolved.translates or resolved.language == UNDETERMINED else resolved.language


def _hides_secret(keyword: str, redacts_emails: bool) -> bool:
    """Return whether a keyword `written=spoken` loses words that redaction looks for, as "X=four" does."""
    written, _, spoken = (part.lower().split() for part in keyword.partition("="))
    lost = set(spoken).difference(written)
    if redacts_emails and not lost.isdisjoint(vocabulary.AT_SIGNS | {"dot"}):
        return True
    # In other languages some number words are common English ones, so there all the words must be digits.
    for language in NUMBER_LANGUAGES:
        groups = read_digits(spoken, language)
        is_number = language == "en" or sum(group.stop - group.start for group in groups) == len(spoken)
        kept = "".join(group.digits for group in read_digits(written, language))
        if is_number and "".join(group.digits for group in groups) not in kept:
            return True
    return False
