"""Guesses which classes a word means. No guess is better than a wrong one."""

import difflib
import re
from collections.abc import Sequence

_SYNONYMS = (
    "person, people, human, pedestrian, man, men, woman, women, child, children, kid, boy, girl",
    "bicycle, bike, cycle, pushbike",
    "motorcycle, motorbike, moped, scooter",
    "car, auto, automobile, taxi, suv",
    "truck, lorry, van, pickup",
    "bus, coach",
    "airplane, aeroplane, plane, aircraft, jet",
    "boat, ship",
    "cell phone, phone, mobile, mobile phone, smartphone, telephone",
    "tv, television, tvmonitor, monitor, screen",
    "laptop, computer",
    "remote, remote control",
    "microwave, microwave oven",
    "couch, sofa",
    "refrigerator, fridge",
    "dining table, table, desk",
    "potted plant, plant, houseplant",
    "handbag, bag, purse",
    "backpack, rucksack",
    "suitcase, luggage",
    "sports ball, ball, football",
    "tennis racket, racquet",
    "teddy bear, teddy",
    "donut, doughnut",
    "cup, mug",
    "knife, knives",
    "mouse, mice",
    "cow, cattle, bull",
    "sheep, lamb",
    "horse, pony",
    "dog, puppy",
    "cat, kitten",
)
_KINDS = {
    "vehicle": "car, truck, bus, motorcycle",
    "animal": "bird, cat, dog, horse, sheep, cow, elephant, bear, zebra, giraffe",
    "pet": "cat, dog",
}
_MISLEADING_LAST_WORD = ("hotdog", "teddybear", "wineglass")
_SEPARATORS = re.compile(r"[\s_-]+")
_SHORT_WORD = 6


def meant_classes(word: str, names: Sequence[str]) -> list[str]:
    """The one of `names` that is most likely, or several for a word such as "vehicles"."""
    by_spelling = {_plain(name): name for name in reversed(names)}
    forms = _forms(_plain(word))
    for synonyms in map(_listed, _SYNONYMS):
        forms += synonyms if set(synonyms) & set(forms) else []
    kinds = [kind for kind, members in _KINDS.items() if set(_listed(members)) & set(forms)]
    for form in forms + kinds:
        if name := by_spelling.get(form) or by_spelling.get(f"{form}s"):
            return [name]
    members = [member for form in forms for member in _listed(_KINDS.get(form, ""))]
    return (
        [by_spelling[member] for member in members if member in by_spelling]
        or [name for name in names if _last_word(name) in forms][:1]
        or [name for name in names if _is_typo(forms[0], _plain(name))][:1]
    )


def _plain(name: str) -> str:
    return _SEPARATORS.sub("", name.casefold())


def _listed(text: str) -> list[str]:
    return _plain(text).split(",")


def _forms(word: str) -> list[str]:
    """The word, and what it could be the plural of."""
    endings = (("s$", ""), ("(?<=[sxzho])es$", ""), ("ies$", "y"))
    return list(dict.fromkeys([word, *(re.sub(plural, one, word) for plural, one in endings)]))


def _last_word(name: str) -> str | None:
    misleads = _plain(name) in _MISLEADING_LAST_WORD
    return None if misleads else _SEPARATORS.split(name.casefold())[-1]


def _is_typo(word: str, name: str) -> bool:
    """In a short word, one other letter makes another word: "house" is no typo for "horse"."""
    if word[:1] != name[:1] or abs(len(word) - len(name)) > 2 or not word.isalpha():
        return False
    if min(len(word), len(name)) >= _SHORT_WORD:
        return difflib.SequenceMatcher(None, word, name).ratio() >= 0.8
    slips = set()
    for at in range(1, len(name)):
        start, letter, rest = name[:at], name[at], name[at + 1 :]
        slips |= {start + letter * 2 + rest, start + rest[:1] + letter + rest[1:]}
        slips |= {start + rest} if len(name) > 4 else set()
    return word in slips
