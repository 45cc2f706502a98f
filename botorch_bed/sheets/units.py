"""Telling a unit from other text. Units are reported, and never converted."""

import re
import unicodedata

_PREFIXED = r"[fpnuμmcdkMG]?(?:g|[lL]|m|s|mol|M|Hz|V|A|W|J|N|Pa|bar|K|S|T|Da|Bq|Ci|Gy|I?U|Eq|eV|Ω)"
_WORDS = (
    r"h|d|(?i:hrs?|hours?|mins?|minutes?|m?secs?|seconds?|days?|wks?|weeks?|months?|yrs?|years?|"
    r"[mμunk]?g|[mμud]l|mcg|ppm|ppb|rpm|bpm|cpm|cps|cfu|pfu|rfu|rlu|a\.?u\.?|od|db|mmhg|psi|atm|"
    r"rad|deg(?:rees?)?|counts?|cells|copies|well|units?|arbitrary|°\s?[cf]?|%|‰)"
)
_FACTOR = rf"(?:{_PREFIXED}|{_WORDS})(?:\^?[-\u2212]?\d)?"
_UNIT = re.compile(
    rf"(?:x?10*\^?\d*\s?/\s?)?{_FACTOR}(?:(?:\s?[/*·]\s?|[ ._]| per ){_FACTOR}){{0,4}}"
)
_BRACKETED = re.compile(r"\(((?:[^()]|\([^()]*\))*)\)|\[([^\[\]]*)\]")
_SEPARATOR = re.compile(r"\s+in\s+|[\s,/._]+")
_OTHER_QUANTITY = re.compile(
    r"(?<![a-z])(?:s\.?d|sem?|std\w*|stdev|r?sd|cv|ci|err\w*|var|variance|uncertainty|log\d*|ln|"
    r"i?pred\w*|fit\w*|model\w*|sim\w*|planned|nominal|expected|resid\w*|l?loq|lod)(?![a-z])|±",
    re.IGNORECASE,
)
_LONGEST = 60


def is_unit(text: str) -> bool:
    """Whether this is a common unit, which needs no brackets to be known as one."""
    return len(text) <= _LONGEST and bool(_UNIT.fullmatch(unicodedata.normalize("NFKC", text)))


def same_unit(first: str, second: str) -> bool:
    plain = {"".join(unicodedata.normalize("NFKC", text).split()) for text in (first, second)}
    return len(plain) == 1


def in_brackets(text: str) -> str | None:
    match = _BRACKETED.fullmatch(text) if len(text) <= _LONGEST else None
    return " ".join((match[1] or match[2] or "").split()) if match else None


def split_title(title: str) -> list[tuple[str, str]]:
    """The ways to read a column's title as a name and a unit, such as `t (h)`, `t/h` or `t_h`."""
    ways, start = [], max(1, len(title) - _LONGEST)
    for i in range(start, len(title)) if title.endswith((")", "]")) else ():
        unit = in_brackets(title[i:])
        if unit is not None and not _OTHER_QUANTITY.search(unit):
            ways.append((title[:i].rstrip(" ,/_"), unit))
    for gap in _SEPARATOR.finditer(title, start):
        # R turns the brackets of `t (h)` into dots. In `k_m` or `T_g`, the letter is an index.
        unit = title[gap.end() :].rstrip(".")
        if is_unit(unit) and not (gap[0] in "_." and len(unit) == 1 and unit not in "hs%"):
            ways.append((title[: gap.start()], unit))
    return ways
