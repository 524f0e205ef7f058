"""Real installations, into a Python that has only what Slicer bundles. pip must be able to fetch the wheels once."""

import subprocess
import sys
import sysconfig
import tempfile
import venv
from importlib.metadata import distribution
from pathlib import Path

import pytest

from MultiAtlasFusionLib.Jobs.Packages import REQUIREMENTS, packagesFolder, packagesInstalled
from slicer_host import scenes

BUNDLED = "numpy", "scipy", "SimpleITK", "pydicom", "pip"
FROM_WHEELS = "From a folder of wheels..."


@pytest.fixture(scope="module")
def bare_python(tmp_path_factory):
    folder = tmp_path_factory.mktemp("bundled")
    venv.create(folder, symlinks=True)
    packages = Path(sysconfig.get_path("purelib", vars={"base": folder}))
    for name in BUNDLED:
        found = distribution(name)
        for top in {file.parts[0] for file in found.files} - {".."}:
            (packages / top).symlink_to(found.locate_file(top))
    return folder / "bin" / "python"


@pytest.fixture(scope="module")
def wheels(tmp_path_factory):
    """Made as the manual says."""
    folder = tmp_path_factory.mktemp("wheels é")
    options = "--no-deps", "--only-binary", ":all:", "-r", REQUIREMENTS, "-d", folder
    subprocess.run([sys.executable, "-m", "pip", "download", "--quiet", *options], check=True)
    return folder


@pytest.fixture
def fresh(host, bare_python, tmp_path, monkeypatch):
    """A Slicer in which the module has never run."""
    monkeypatch.setattr(host, "data_location", tmp_path / "data")
    monkeypatch.delenv("PYTHONPATH", raising=False)
    host.use_python(bare_python)
    yield
    host.use_python(sys.executable)


def nothing_is_left():
    return not any(packagesFolder().parent.glob("*"))


def test_the_first_apply_asks_installs_from_wheels_and_runs(fresh, user, host, wheels, bare_python, subject, library):
    scenes.add_scan(subject.image)
    user.run("Choose...", path=library)
    assert "PyMaxflow (GPL)" in user.run("Apply", answer="Cancel")
    assert nothing_is_left()

    host.chosen_paths[:] = [wheels]
    user.click("Apply", answer=FROM_WHEELS)
    user.until(lambda: "Unpacking" in user.text or not user.logic.busy)
    user.click("Cancel")
    user.until(lambda: not any(Path(tempfile.gettempdir()).iterdir()) and nothing_is_left(), seconds=30)

    user.run("Apply", answer=FROM_WHEELS, path=wheels)
    assert packagesInstalled(), user.text
    assert len(user.rows("Structure", "cc")) == 10
    report = packagesFolder().parent / "case.html"
    user.logic.export(user.logic.case, report).wait()
    assert "<img" in report.read_text(encoding="utf-8")
    assert subprocess.run([bare_python, "-c", "import numba"], capture_output=True).returncode


def test_a_folder_that_lacks_a_wheel_is_named_and_nothing_stays(fresh, user, tmp_path):
    packagesFolder().with_name("draft-of-a-crash").mkdir(parents=True)
    user.run("Load the phantom", answer=FROM_WHEELS, path=tmp_path)
    assert "could not be installed" in user.text
    assert "contourpy" in user.text
    assert nothing_is_left()


def test_packages_that_do_not_import_do_not_count_as_installed(fresh, user, monkeypatch, tmp_path):
    """This one downloads, as the other button does."""
    requirements = tmp_path / "requirements.txt"
    requirements.write_text(next(line for line in REQUIREMENTS.read_text().splitlines() if "cycler" in line))
    monkeypatch.setattr("MultiAtlasFusionLib.Jobs.Packages.REQUIREMENTS", requirements)
    user.run("Load the phantom", answer="Download")
    assert "numba" in user.text
    user.until(nothing_is_left, seconds=20)


def test_slicer_starts_without_scipy_and_the_panel_imports_nothing_that_slicer_lacks():
    blocked = ["numba", "maxflow", "matplotlib", "jinja2", "tqdm", "platformdirs"]
    script = (
        f"import slicer_host; sys.modules.update(dict.fromkeys({blocked})); import MultiAtlasFusion; "
        "assert 'scipy' not in sys.modules; import MultiAtlasFusionLib.SelfTest"
    )
    paths = [str(Path(__file__).parents[1]), str(REQUIREMENTS.parents[1] / "MultiAtlasFusion")]
    subprocess.run([sys.executable, "-c", f"import sys; sys.path[:0] = {paths}; {script}"], check=True)
