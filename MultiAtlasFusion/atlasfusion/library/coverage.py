"""Which atlas has which structure, and what is not used until the user answers."""

from atlasfusion.library.open import Library
from atlasfusion.naming.matching import Question
from atlasfusion.naming.typed import close_names


def coverage(library: Library) -> dict[str, tuple[str, ...]]:
    """Return each atlas's contoured structures, in the library's order and under its names."""
    found = {atlas: {s.name for s in matched.structures.values()} for atlas, matched in library.matches.items()}
    return {atlas: tuple(s.name for s in library.structures if s.name in names) for atlas, names in found.items()}


def unlisted_names(library: Library) -> list[str]:
    """Return the names that atlases use and the library does not, other than those that may not join it."""
    return sorted({name for matched in library.matches.values() for name in matched.unknown})


def open_questions(library: Library) -> list[Question]:
    """Return the names that are not used until the user says what they mean, or confirms them."""
    withheld, names = library.roster.withheld(library.names), [structure.name for structure in library.structures]
    questions = []
    for atlas, matched in library.matches.items():
        questions += matched.questions
        questions += [
            Question(atlas, own, "is in no other patient's atlas", (structure.name, *close_names(own, names)))
            for own, structure in matched.structures.items()
            if structure.name in withheld
        ]
    return questions
