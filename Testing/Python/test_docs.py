"""The manual's examples run, and its links lead somewhere. Both are found by reading every page."""

import argparse
import ast
import re
import shlex
import shutil
from pathlib import Path
from urllib.parse import unquote, urlsplit

import numpy as np
import pytest
import SimpleITK as sitk
from markdown_it import MarkdownIt

from atlasfusion.cli.main import main
from atlasfusion.core.volume import Volume
from atlasfusion.formats.volumes import to_sitk
from atlasfusion.phantom.population import make_subject, write_phantom
from checkout import ROOT
from dicom_series import write_dicom_series

SPACING_MM = 6
MARKDOWN = MarkdownIt().enable("table")
PAGES = {
    page.relative_to(ROOT).as_posix(): MARKDOWN.parse(page.read_text(encoding="utf-8"))
    for page in sorted([*ROOT.glob("*.md"), *ROOT.glob("docs/**/*.md")])
}
# What the capitals in a synopsis stand for.
PLACEHOLDERS = {
    "ATLASES": "neck-library",
    "LIBRARY": "neck-library",
    "MM": "2",
    "PATIENTS": "patients",
    "REFERENCE": "levels.seg.nrrd",
    "RESULT": "levels.seg.nrrd",
    "SCAN": "ct",
    "TARGETS": "patients",
}
# These open sockets or run until they are stopped, so they are only parsed. They have tests of their own.
NOT_RUN = {"serve", "--scheduler"}
SMALL_DEMO = ["--spacing", str(SPACING_MM), "--atlas-count", "3", "--target-count", "2"]


def blocks(page, language):
    return [token for token in PAGES[page] if token.type == "fence" and token.info == language]


def commands_in(block):
    """Return the arguments of each `atlasfusion` command. Options in brackets count as given."""
    lines = block.content.replace("\\\n", " ").splitlines()
    commands = [part for line in lines for part in line.split("&&") if part.split()[:1] == ["atlasfusion"]]
    words = (shlex.split(re.sub(r"[][]", "", command), comments=True)[1:] for command in commands)
    return [[PLACEHOLDERS.get(word, word) for word in command] for command in words]


COMMAND_BLOCKS = {
    f"{page}:{block.map[0] + 1}": commands
    for page in PAGES
    for language in ("", "sh", "bash")
    for block in blocks(page, language)
    if (commands := commands_in(block))
}
PYTHON_PAGES = [page for page in PAGES if blocks(page, "python")]


@pytest.fixture(scope="module")
def stand_ins(tmp_path_factory):
    """A folder with the inputs that the examples name. An example with a new kind of input needs it added here."""
    folder = tmp_path_factory.mktemp("stand-ins")
    kind = {"spacing_mm": SPACING_MM, "involved_node": True}
    phantom = write_phantom(tmp_path_factory.mktemp("phantom") / "a", atlases=4, targets=2, **kind)
    with pytest.MonkeyPatch.context() as patch:
        patch.chdir(folder)
        shutil.copytree(phantom.atlases, "neck-library")
        Path("neck-library/phantom_04").rename("neck-library/atlas_007")
        shutil.copytree(phantom.targets, "patients")
        shutil.copy(phantom.reference, "levels.seg.nrrd")
        shutil.copy(phantom.gtv, "gtv.seg.nrrd")
        shutil.copy(ROOT / "Resources/Protocols/phantom-example.toml", "protocol.toml")
        Path("scans").mkdir()
        for name in ("ct.nii.gz", "scans/a.nii.gz", "scans/b.nii.gz"):
            sitk.WriteImage(sitk.ReadImage(phantom.target), name)
        write_dicom_series(make_subject(1001, **kind).image, Path("ct"))
        for name in ("new-ct", "backlog"):
            shutil.copytree("ct", name)
        for name in ("RS.dcm", "seg.nii.gz"):
            assert main(["convert", "levels.seg.nrrd", "--image", "ct", "-o", name]) == 0
        Path("names.ctbl").write_text("1 Cord 255 0 0 255\n2 Parotid_L 0 255 0 255\n", encoding="utf-8")
        for name in ("exports", "dicom-exports"):
            shutil.copy("RS.dcm", shutil.copytree("ct", name))
        for name in ("outbox", "approved"):
            Path(name).mkdir()
            shutil.copy("levels.seg.nrrd", name)
        Path("tolerances.csv").write_text("structure,dice,hd95_mm\n*,0.5,30\n", encoding="utf-8")
        write_lnctvseg()
    return folder


def write_lnctvseg():
    """The phantom, with the files and the six label values of LNCTVSeg."""
    names = "value,name\n1,R_II+III+Va\n2,L_II+III+Va\n3,R_IV+Vb\n4,L_IV+Vb\n5,R_Ib\n6,L_Ib\n"
    Path("lnctvseg.csv").write_text(names, encoding="utf-8")
    # The phantom's values run IB, IIA, IIB, III, IV, each left and then right.
    values = np.array([0, 6, 5, 2, 1, 2, 1, 2, 1, 4, 3], np.uint8)
    for cohort, split, seeds in (("Internal_Cohort", "Tr", (1, 2, 3)), ("Testing_Cohort_1", "Ts", (1001, 1002))):
        for seed in seeds:
            subject = make_subject(seed, spacing_mm=SPACING_MM)
            labels = Volume(values[subject.labels.labelmap()], subject.labels.grid)
            for kind, ending, volume in (("images", "_0001", subject.image), ("labels", "", labels)):
                folder = Path("LNCTVSeg-DataSet", cohort, kind + split)
                folder.mkdir(parents=True, exist_ok=True)
                sitk.WriteImage(to_sitk(volume), folder / f"case_{seed}{ending}.nii.gz")


@pytest.fixture
def provide(stand_ins, tmp_path, monkeypatch):
    """Work in an empty folder, and copy the named stand-ins into it, unless an earlier example has made them."""
    monkeypatch.chdir(tmp_path)

    def provide(names):
        for top in {name.split("/")[0] for name in names} & {path.name for path in stand_ins.iterdir()}:
            if not Path(top).exists():
                (shutil.copytree if (stand_ins / top).is_dir() else shutil.copy)(stand_ins / top, top)

    return provide


class Parsed(Exception):
    pass


def parse(command):
    """Return what the real parser makes of a command, without running it."""
    parse_args = argparse.ArgumentParser.parse_args

    def parse_and_stop(parser, words):
        raise Parsed(parse_args(parser, words))

    with pytest.MonkeyPatch.context() as patch, pytest.raises(Parsed) as parsed:
        patch.setattr(argparse.ArgumentParser, "parse_args", parse_and_stop)
        main(command)
    return parsed.value.args[0]


def test_examples_are_found():
    assert "docs/python.md" in PYTHON_PAGES
    assert any(place.startswith("README.md") for place in COMMAND_BLOCKS)


@pytest.mark.parametrize("place", COMMAND_BLOCKS)
def test_the_commands_run(place, provide):
    for command in COMMAND_BLOCKS[place]:
        output = getattr(parse(command), "output", None)
        if NOT_RUN & set(command):
            continue
        if output and Path(output).exists():
            # Several examples in one block are often alternatives, with the same output.
            Path(output).rename(f"earlier-{len(list(Path().iterdir()))}")
        provide(word for word in command if Path(word) != output)
        words = [str(path) for word in command for path in (sorted(Path().glob(word)) if "*" in word else [word])]
        assert main(words + SMALL_DEMO if command[0] == "demo" else words) == 0, command


@pytest.mark.parametrize("page", PYTHON_PAGES)
def test_the_python_runs(page, provide, stand_ins):
    """A page's blocks share their names, as they would for a reader who types one after the other."""
    names = {"__name__": "__main__", "image": sitk.ReadImage(stand_ins / "ct.nii.gz")}
    for number in (1, 2):
        atlas = stand_ins / "neck-library" / f"phantom_0{number}"
        names[f"image_{number}"] = sitk.ReadImage(atlas / "image.nrrd")
        names[f"labels_{number}"] = sitk.ReadImage(atlas / "labels.seg.nrrd")
    for block in blocks(page, "python"):
        tree = ast.parse("\n" * (block.map[0] + 1) + block.content, page)
        if "MultiAtlasFusionLogic" in block.content:
            continue  # It needs Slicer's scene, so the panel's tests run it.
        texts = {node.value for node in ast.walk(tree) if isinstance(node, ast.Constant) and type(node.value) is str}
        provide(text for text in texts if f'save("{text}"' not in block.content)
        exec(compile(tree, page, "exec"), names)


def anchors_of(page):
    """As GitHub makes them from the headings."""
    tokens = PAGES[page]
    headings = (tokens[index + 1] for index, token in enumerate(tokens) if token.type == "heading_open")
    texts = ("".join(part.content for part in heading.children) for heading in headings)
    return {re.sub(r"[^\w -]", "", text.lower()).replace(" ", "-") for text in texts}


def links_of(page):
    parts = (part for token in PAGES[page] for part in token.children or ())
    return [link for part in parts if (link := part.attrs.get("href") or part.attrs.get("src"))]


def leads_somewhere(page, link):
    address = urlsplit(link)
    if address.scheme:
        return True
    file = ((ROOT / page).parent / unquote(address.path)).resolve() if address.path else ROOT / page
    if not file.exists():
        return False
    return not address.fragment or unquote(address.fragment) in anchors_of(file.relative_to(ROOT).as_posix())


@pytest.mark.parametrize("page", PAGES)
def test_links_lead_somewhere(page):
    assert [link for link in links_of(page) if not leads_somewhere(page, link)] == []


def test_every_page_is_in_the_readme_and_every_picture_is_shown():
    assert {page for page in PAGES if page != "README.md"} <= set(links_of("README.md"))
    shown = {Path(link).name for page in PAGES for link in links_of(page)}
    assert {picture.name for picture in (ROOT / "docs/images").iterdir()} <= shown


def test_a_broken_link_or_command_is_noticed():
    assert "docs/python.md" in links_of("README.md")
    assert not leads_somewhere("README.md", "docs/nothing.md")
    assert not leads_somewhere("README.md", "docs/python.md#nothing")
    with pytest.raises(SystemExit):
        parse(["demo", "--nothing"])
