"""The one place where settings are resolved: what `auto` stands for, and the other settings that tuning tries."""

from dataclasses import replace

from atlasfusion.fusion.tuned import Tuned
from atlasfusion.settings import AUTO, METHODS, Settings

DEFAULT = Settings(method="blend", mirror=True)
CANDIDATES = (
    DEFAULT,
    replace(DEFAULT, mirror=False),
    replace(DEFAULT, background_weight=0.8),
    replace(DEFAULT, background_weight=0.6),
    replace(DEFAULT, radius_mm=4),
)
_FINEST_USUAL_VOXEL_MM = 0.5
_VOTE_OPTIONS = sorted({name for method in METHODS.values() for name in method.options})
_TUNABLE = (*_VOTE_OPTIONS, "smoothness", "threshold", "background_weight", "habits", "mirror")


def resolve(settings: Settings, tuned: Tuned | None, voxel_mm: float = 1.0) -> Settings:
    """Return the settings with a method named, its options filled in, and other methods' options cleared.

    What the user gave wins over the library's tuning, and that over the method's defaults. Default lengths shrink with
    a `voxel_mm` under half a millimetre, so that no default window is dozens of voxels wide.
    """
    if settings.method == AUTO:
        chosen = DEFAULT if tuned is None or tuned.settings.method == AUTO else tuned.settings
        open_choices = {name: getattr(chosen, name) for name in _TUNABLE if getattr(settings, name) is None}
        settings = replace(settings, method=chosen.method, **open_choices)
    scale, defaults = min(1, voxel_mm / _FINEST_USUAL_VOXEL_MM), dict(METHODS[settings.method].options)
    defaults |= {
        name: scale * value for name, value in defaults.items() if name.endswith("_mm") and isinstance(value, float)
    }
    given = {name: getattr(settings, name) for name in defaults if getattr(settings, name) is not None}
    options: dict = {**dict.fromkeys(_VOTE_OPTIONS), **defaults, **given}
    # A published method with a smoothness minimises exactly the published energy, unless more is asked for.
    exact = settings.smoothness is not None and settings.method != DEFAULT.method
    if settings.background_weight is None and (exact or settings.threshold):
        options["background_weight"] = 1
    habits = not exact if settings.habits is None else settings.habits
    return replace(settings, **options, habits=habits, mirror=bool(settings.mirror))


def vote_settings(settings: Settings) -> Settings:
    """Return only the part of resolved settings that the votes depend on."""
    return Settings(method=settings.method, **{name: getattr(settings, name) for name in _VOTE_OPTIONS})
