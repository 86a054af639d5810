"""Formats booktabs tables that pdflatex compiles with no other package, whatever characters the names contain."""

from __future__ import annotations

import unicodedata
from itertools import batched

from ledger.errors import escape_control_characters

# In code point order, from alpha. LaTeX has no command for omicron.
_LOWERCASE_GREEK_COMMANDS = (
    *("alpha", "beta", "gamma", "delta", "epsilon", "zeta", "eta", "theta", "iota", "kappa", "lambda", "mu", "nu"),
    *("xi", None, "pi", "rho", "varsigma", "sigma", "tau", "upsilon", "phi", "chi", "psi", "omega"),
)
_MATH_COMMANDS = {
    **{
        chr(code_point): command
        for code_point, command in enumerate(_LOWERCASE_GREEK_COMMANDS, ord("\N{GREEK SMALL LETTER ALPHA}"))
        if command is not None
    },
    "Γ": "Gamma",
    "Δ": "Delta",
    "Θ": "Theta",
    "Λ": "Lambda",
    "Ξ": "Xi",
    "Π": "Pi",
    "Σ": "Sigma",
    "Φ": "Phi",
    "Ψ": "Psi",
    "Ω": "Omega",
    "±": "pm",
    "→": "rightarrow",
    "↑": "uparrow",
    "↓": "downarrow",
    "×": "times",
    "≤": "leq",
    "≥": "geq",
    "≈": "approx",
    "·": "cdot",
    "\N{MICRO SIGN}": "mu",
}
_ESCAPES = {
    "\\": r"\textbackslash{}",
    "~": r"\textasciitilde{}",
    "^": r"\textasciicircum{}",
    "<": r"\textless{}",
    ">": r"\textgreater{}",
    "|": r"\textbar{}",
    "[": "{[}",
    "]": "{]}",
    "*": "{*}",
    "–": "--",
    "—": "---",
    "…": r"\ldots{}",
    "°": r"$^\circ$",
    "²": "$^2$",
    "ß": r"\ss{}",
    "ø": r"\o{}",
    **{character: f"\\{character}" for character in "&%$#_{}"},
    **{character: f"$\\{command}$" for character, command in _MATH_COMMANDS.items()},
}
# TeX cannot typeset a box that is over 16,384 points high.
_MAX_ROWS_PER_TABULAR = 1000


def format_tabular(header: list[str], rows: list[list[str]], label_column_count: int) -> str:
    """Return `tabular` environments for `header` and `rows`, whose cells are already escaped.

    The first `label_column_count` columns are left-aligned, and the others right-aligned.
    """
    alignment = "l" * label_column_count + "r" * (len(header) - label_column_count)
    opening = [rf"\begin{{tabular}}{{{alignment}}}", r"\toprule", _format_row(header), r"\midrule"]
    closing = [r"\bottomrule", r"\end{tabular}"]
    # A table without rows still has its header.
    batches = list(batched(map(_format_row, rows), _MAX_ROWS_PER_TABULAR)) or [()]
    environments = ["\n".join([*opening, *batch, *closing]) + "\n" for batch in batches]
    return "\n".join(environments)


def escape_latex(text: str) -> str:
    """Return `text` as LaTeX. A character for which pdflatex has no glyph is written as its code point."""
    return "".join(map(_escape_character, escape_control_characters(unicodedata.normalize("NFC", text))))


def _format_row(cells: list[str]) -> str:
    return " & ".join(cells) + r" \\"


def _escape_character(character: str) -> str:
    if character in _ESCAPES:
        return _ESCAPES[character]
    # The default font encoding has ASCII, and the Latin-1 letters that are an ASCII letter with an accent.
    has_glyph = ord(character) <= 0xFF and unicodedata.normalize("NFD", character)[0].isascii()
    return character if has_glyph else f"U+{ord(character):04X}"
