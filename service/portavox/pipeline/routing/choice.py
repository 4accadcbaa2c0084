"""Choose a request's model by its language and its task, before any audio is read."""

from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from functools import partial
from typing import TYPE_CHECKING

from portavox.engine import Choice, Ensemble, ModelRegistry, Ticket
from portavox.pipeline.formatting.checks import check_formatting
from portavox.pipeline.language_tags import language_codes
from portavox.pipeline.resolved_request import Fallback, ResolvedRequest, resolve
from portavox.request import TranscribeRequest
from portavox.settings import PipelineSettings
from portavox_models.errors import InputError

if TYPE_CHECKING:
    from portavox_models import Recognizer

_KEYWORD_THREADS = ThreadPoolExecutor(2, "keywords")


def resolve_routed(
    request: TranscribeRequest,
    models: ModelRegistry,
    settings: PipelineSettings,
    language_param: str = "language",
) -> ResolvedRequest:
    """Resolve a request for the model that it names, or else for the one that suits it."""
    choice = choose_model(request, models, settings, language_param)
    resolved = resolve(request, choice, settings, language_param)
    check_formatting(resolved, language_param)
    if request.model is not None or not settings.routing or isinstance(choice, Ensemble):
        return resolved
    if choice is not models.default:
        return replace(resolved, is_routed=True)
    model = None if resolved.translates else _fallback_for(choice, language_codes(request.languages), models)
    if model is None:
        return resolved
    fallback = Fallback(resolve(request, model, settings), partial(models.hold, name=model.name))
    return replace(resolved, is_routed=True, fallback=fallback)


async def resolve_for_ticket(
    ticket: Ticket,
    request: TranscribeRequest,
    models: ModelRegistry,
    settings: PipelineSettings,
    language_param: str = "language",
) -> ResolvedRequest:
    """Do `resolve_routed` on a server, and give the ticket the chosen model, loading it again if it is idle.

    Keywords and replacements compile on threads that no recording waits for.
    """
    choice = await models.hold(ticket, choose_model(request, models, settings, language_param).name)
    work = partial(resolve_routed, request, models, settings, language_param)
    if request.keywords or request.prompt or request.replace:
        resolved = await ticket.client.run_in_order(_KEYWORD_THREADS, work)
    else:
        resolved = work()
    models.use(ticket, choice)
    return resolved


def choose_model(
    request: TranscribeRequest, models: ModelRegistry, settings: PipelineSettings, param: str = "language"
) -> Choice:
    """Return the model that a request names, or else the first that can do its task and knows its language.

    If none can, it returns the one whose refusal says the most.
    """
    if request.model is not None:
        if named := models.find(str(request.model)):
            return named
        raise InputError(
            f"There is no model {str(request.model)!r} here. Loaded are: {', '.join(models.choices)}."
        )
    able: list[Choice] = [models.default]
    if request.task == "translate":
        able = [model for model in models.recognizers if model.capabilities.translation] or able
    elif settings.routing:
        able += models.recognizers
    codes = language_codes(request.languages, param)
    if not codes or not able[0].languages:
        return able[0]
    widest = max(able, key=lambda model: len(model.languages))
    return next((model for model in able if not codes.isdisjoint(model.languages)), widest)


def _fallback_for(own: "Recognizer", codes: set[str], models: ModelRegistry) -> "Recognizer | None":
    """Return the first model that can detect a language which `own` lacks: one of `codes`, if any is sent."""
    if not own.languages or own.capabilities.language_detection:
        return None
    for model in models.recognizers:
        lacked = set(model.languages).difference(own.languages)
        if model.capabilities.language_detection and (lacked & codes if codes else lacked):
            return model
    return None
