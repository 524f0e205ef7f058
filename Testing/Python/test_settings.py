import json
import subprocess
import sys

import pytest

from atlasfusion.errors import InputError
from atlasfusion.settings import METHODS, Settings


def test_settings_survive_json():
    settings = Settings(method="jlf", smoothness=0, structures=["Parotid_L"], mirror=False, search_mm=3)
    assert Settings.from_json(json.loads(json.dumps(settings.to_json()))) == settings


@pytest.mark.parametrize(
    ("name", "value"),
    [
        ("method", "best"),
        ("method", None),
        ("smoothness", -1),
        ("smoothness", float("nan")),
        ("smoothness", "0.5"),
        ("smoothness", True),
        ("radius_mm", float("inf")),
        ("threshold", 1),
        ("structures", "Parotid_L"),
        ("structures", ()),
        ("mirror", "no"),
    ],
)
def test_a_bad_value_is_refused_by_name(name, value):
    with pytest.raises(InputError, match=f"The setting {name} is .* It must be"):
        Settings(**{name: value})


def test_settings_from_a_newer_version_are_refused():
    with pytest.raises(InputError, match="newer"):
        Settings.from_json({"version": 2})


def test_an_unknown_setting_is_refused():
    with pytest.raises(InputError, match='"smothness"'):
        Settings.from_json({"smothness": 1})


def test_every_method_has_valid_defaults_and_a_function():
    for name, method in list(METHODS.items())[1:]:
        assert Settings(method=name, **method.options).method == name
        assert callable(method.function)


def test_the_panel_can_read_the_table_without_numba():
    code = "import sys, atlasfusion.settings; sys.exit('numba' in sys.modules or 'maxflow' in sys.modules)"
    assert subprocess.run([sys.executable, "-c", code], check=False).returncode == 0
