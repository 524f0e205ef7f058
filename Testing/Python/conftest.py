from pathlib import Path

import pytest
from hypothesis import settings

settings.register_profile("seeded", derandomize=True, deadline=None, max_examples=30, database=None)
settings.load_profile("seeded")


@pytest.fixture(scope="session")
def shared_data():
    """The real scans, which are kept beside the checkout and never in it."""
    folder = Path(__file__).resolve().parents[3] / "shared" / "data"
    if not folder.is_dir():
        pytest.skip("the real scans are not in ../shared/data")
    return folder


@pytest.fixture(scope="session")
def coarse_phantom(tmp_path_factory):
    """Four atlases and two targets at 4 mm. Tests must not change them."""
    from atlasfusion.phantom.population import write_phantom

    return write_phantom(tmp_path_factory.mktemp("phantom") / "données 头颈", atlases=4, targets=2, spacing_mm=4)
