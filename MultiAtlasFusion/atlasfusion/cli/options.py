"""The options that `segment`, `register` and `fuse` share. Those of fusion come from the fields of `Settings`."""

import argparse
from collections.abc import Collection
from dataclasses import fields
from pathlib import Path
from typing import Any

from atlasfusion.settings import Settings

REGISTRATION_OPTIONS = ("registration", "mirror")
_COMMON = ("method", "smoothness", "radius_mm", "structures")


def add_inputs(parser: argparse.ArgumentParser, *, atlases: str, output: str) -> None:
    parser.add_argument("--atlases", required=True, type=Path, metavar="LIBRARY", help=atlases)
    parser.add_argument("-o", "--output", required=True, type=Path, metavar="OUT", help=output)
    parser.add_argument("--overwrite", action="store_true", help="replace earlier output")
    parser.add_argument("--series", metavar="UID", help="which DICOM series, if the target's folder holds several")
    parser.add_argument("--exclude", type=names, default=(), metavar="A,B", help="atlases not to use")


def add_settings(parser: argparse.ArgumentParser, *, only: Collection[str] = (), skip: Collection[str] = ()) -> None:
    further = parser.add_argument_group("further settings")
    for option in fields(Settings):
        if option.name in skip or (only and option.name not in only):
            continue
        about = option.metadata
        kind: dict[str, Any]
        if "choices" in about:
            kind = {"choices": about["choices"], "type": str.lower}
        elif "range" in about:
            kind = {"type": float, "metavar": "MM" if option.name.endswith("_mm") else "NUMBER"}
        elif "flag" in about:
            kind = {"action": argparse.BooleanOptionalAction}
        else:
            kind = {"type": names, "metavar": "A,B"}
        flag = "--" + option.name.removesuffix("_mm").replace("_", "-")
        group = parser if option.name in _COMMON else further
        group.add_argument(flag, dest=option.name, default=argparse.SUPPRESS, help=about["help"], **kind)


def settings_from(arguments: argparse.Namespace) -> Settings:
    given = vars(arguments)
    return Settings(**{option.name: given[option.name] for option in fields(Settings) if option.name in given})


def names(text: str) -> tuple[str, ...]:
    return tuple(name.strip() for name in text.split(",") if name.strip())
