import json
from pathlib import Path

import pytest

from atlasfusion import DerivedVolume, InputError, Protocol, ProtocolStructure, read_protocol
from atlasfusion.core.patient import NO_INPUTS
from atlasfusion.patient.plan import make_plan
from atlasfusion.phantom.population import STRUCTURES
from atlasfusion.settings import Settings

EXAMPLE = Path(__file__).parents[3] / "Resources" / "Protocols" / "phantom-example.toml"
TEXT = """version = 1
name = "Neck"
[[structure]]
name = "LN_Neck_III_L"
export_as = "Niveau_III_é"
color = "#ff8000"
type = "CTV"
export = false
[[derived]]
name = "CTVn"
union = ["LN_Neck_III_L"]
margin_mm = 2.5
tumours = ["GTVn*"]
"""
EXPECTED = Protocol(
    "Neck",
    (ProtocolStructure("LN_Neck_III_L", "Niveau_III_é", (255, 128, 0), "CTV", export=False),),
    (DerivedVolume("CTVn", ("LN_Neck_III_L",), 2.5, ("GTVn*",)),),
)


@pytest.fixture
def read(tmp_path):
    def read(text):
        (tmp_path / "neck.toml").write_bytes(text.encode())
        return read_protocol(tmp_path / "neck.toml")

    return read


@pytest.mark.parametrize(
    ("old", "new"),
    [
        ("", ""),
        ("version", "\ufeff\n# Neck\nversion"),
        ("\n", "\r\n"),
        ('color = "#ff8000"', "Colour = [255, 128, 0]"),
        ('"CTV"', '" ctv"'),
        ("tumours", "tumors"),
        ("margin_mm", "margin-mm"),
        ('["LN_Neck_III_L"]', '"LN_Neck_III_L"'),
        ('["GTVn*"]', '[" GTVn* "]'),
        ("[[derived]]", "[[Derived]]"),
    ],
)
def test_a_protocol_reads_the_same_however_it_is_typed(read, old, new):
    assert read(TEXT.replace(old, new)) == EXPECTED


def test_a_protocol_survives_json():
    assert Protocol.from_json(json.loads(json.dumps(EXPECTED.to_json()))) == EXPECTED


@pytest.mark.parametrize(
    ("old", "new", "cause"),
    [
        ("version = 1", "", "version = 1"),
        ("version = 1", "version = 2", "newer"),
        ("2.5", "2,5", "line 12.*needs a point"),
        ("2.5", '"2.5 mm"', "number of millimetres"),
        ("2.5", "nan", "number of millimetres"),
        ("margin_mm", "margin", 'Did you mean "margin_mm"'),
        ("[[derived]]", "[derived]", "double brackets"),
        ('"CTV"', '"Target"', 'no type "Target"'),
        ("#ff8000", "#ff80", "not a colour"),
        ("false", '"no"', "true or false"),
        ("Niveau_III_é", "x" * 65, "cannot name"),
        ('name = "CTVn"', "", "has no name"),
        ("color", 'colour = "red"\ncolor', "given twice"),
        (TEXT, "version = 1", "asks for nothing"),
    ],
)
def test_a_mistake_is_named(read, old, new, cause):
    with pytest.raises(InputError, match=f"neck.toml.*{cause}"):
        read(TEXT.replace(old, new))


def test_all_mistakes_are_named_at_once(read):
    with pytest.raises(InputError, match=r"(?s)3 mistakes.*number 1.*#ff80.*Target.*derived.*onion"):
        read(TEXT.replace("#ff8000", "#ff80").replace('"CTV"', '"Target"').replace("margin_mm", "onion"))


def test_the_example_suits_the_phantom_and_says_what_it_is():
    protocol = read_protocol(EXAMPLE)
    make_plan(STRUCTURES, Settings(), NO_INPUTS, protocol)
    assert [rule.name for rule in protocol.derived] == ["CTVn_L", "CTVn_R", "PTVn"]
    assert "NOT clinical advice" in EXAMPLE.read_text(encoding="utf-8")


def test_the_manuals_protocol_suits_the_phantom(read):
    page = (EXAMPLE.parents[2] / "docs" / "target-volumes.md").read_text(encoding="utf-8")
    protocol = read(page.split("```toml")[1].split("```")[0])
    make_plan(STRUCTURES, Settings(), NO_INPUTS, protocol)
    assert (len(protocol.structures), len(protocol.derived)) == (2, 1)
