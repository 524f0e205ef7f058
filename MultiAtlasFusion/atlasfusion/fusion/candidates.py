"""What `auto` stands for, and the other settings that tuning tries."""

from dataclasses import replace

from atlasfusion.fusion.tuned import Tuned
from atlasfusion.settings import AUTO, METHODS, Settings

DEFAULT = Settings(method="lwv")
CANDIDATES = (DEFAULT, Settings(method="lwv", gain=2))
_VOTE_OPTIONS = sorted({name for method in METHODS.values() for name in method.options})
_TUNABLE = (*_VOTE_OPTIONS, "smoothness", "threshold", "background_weight", "habits")


def resolve(settings: Settings, tuned: Tuned | None) -> Settings:
    """Return the settings with a method named, its options filled in, and other methods' options cleared.

    What the user gave wins over the library's tuning, and that over the method's defaults.
    """
    if settings.method == AUTO:
        chosen = DEFAULT if tuned is None or tuned.settings.method == AUTO else tuned.settings
        open_choices = {name: getattr(chosen, name) for name in _TUNABLE if getattr(settings, name) is None}
        settings = replace(settings, method=chosen.method, **open_choices)
    defaults = METHODS[settings.method].options
    given = {name: getattr(settings, name) for name in defaults if getattr(settings, name) is not None}
    options: dict = {**dict.fromkeys(_VOTE_OPTIONS), **defaults, **given}
    return replace(
        settings, **options, habits=settings.smoothness is None if settings.habits is None else settings.habits
    )


def vote_settings(settings: Settings) -> Settings:
    """Return only the part of resolved settings that the votes depend on."""
    return Settings(method=settings.method, **{name: getattr(settings, name) for name in _VOTE_OPTIONS})
