"""Units in the headings of a table."""

import re

_EXPONENTS = {
    r"%|(?<![a-z])(per ?cent(age|s)?|pct|prozent)(?![a-z])": -2,
    r"‰|(?<![a-z])(per ?mill?e?|promille)(?![a-z])": -3,
    r"(?<![a-z])ppm(?![a-z])": -6,
}
# A unit that scales its column. The % of "95% bound" is a level, not a unit.
SCALING_UNIT = re.compile(r"(?i)(?<![0-9])(?<![0-9] )(" + "|".join(_EXPONENTS) + ")")
# A multiplier or a transform. "x 1e3" is written both for values to multiply and for values to divide.
UNSUPPORTED_SCALE = re.compile(
    r"(?i)(?<![a-z0-9])(1(\.0)?)?e[-+−]?\d|10 ?(\^|\*\*|[-−⁻²³⁴-⁹])|(per|[x×*/]|in|out of) ?10+(?![0-9])"
    r"|(?<![a-z])(log\d*|ln|ppb|bps?|basis points?|hundred|thousand|million|billion)(s|ths)?(?![a-z])|‱"
)
UNIT_CELL = re.compile(rf"(?i)[(\[][^,]*[)\]]|(in )?({'|'.join(_EXPONENTS)})|k?[mg]|deg(rees)?|°|rad|1?/\w+")


def find_unit_exponent(heading: str) -> int:
    """Return the power of ten of the unit in `heading`: -2 for `%`, and 0 for none."""
    match = SCALING_UNIT.search(heading)
    exponents = (value for unit, value in _EXPONENTS.items() if match and re.match(unit, match[0], re.I))
    return next(exponents, 0)


def find_bracketed_unit(heading: str) -> str:
    """Return the text in brackets, in lower case: `km` for `x (km)`."""
    match = re.search(r"[(\[]([^()\[\]]*)[)\]]", heading)
    return match[1].strip().lower() if match else ""
