"""A recursive-descent parser of formulas.

```text
formula     = [[name] "~"] sum
sum         = product {"+" product}
product     = interaction {"*" interaction}
interaction = operand {":" operand}
operand     = "1" | "(" sum ")" | expression
expression  = name | function "(" expression ["," [keyword "="] number] ")"
```
"""

import math
import re
from collections.abc import Iterable, Iterator
from dataclasses import replace
from typing import NamedTuple, NoReturn

from .terms import INTERCEPT, MAX_COLUMN_COUNT, Expression, Formula, Term

MAX_FORMULA_LENGTH = 20_000
MAX_DEPTH = 20
MAX_INTERACTION_ORDER = 8
MAX_LAG = 100_000
_MAX_PRODUCT_COUNT = 100 * MAX_COLUMN_COUNT  # Before duplicates are removed. It bounds the time.

_NUMBER_PATTERN = re.compile(r"(?:[0-9]+\.?[0-9]*|\.[0-9]+)(?:[eE][-+]?[0-9]+)?")


class _Signature(NamedTuple):
    """A function's second argument. It is an integer, unless `maximum` is None."""

    keyword: str
    example: int
    maximum: int | None


_SIGNATURES = {
    "lag": _Signature("k", 1, MAX_LAG),
    "log": None,
    "poly": _Signature("degree", 2, 20),
    "spline": _Signature("df", 4, 100),
    "periodic": _Signature("period", 24, None),
    "factor": None,
}

_INTERCEPT_ADVICE = "there is always an intercept, so a formula cannot have - 1 or + 0"
_POWER_ADVICE = "write poly(x, 2) for a power, and a * b for an interaction"
_NESTING_ADVICE = "write a + a:b for b within a, and add a column to the data for a ratio"
#: The equivalents of the syntax of R, patsy and their packages.
_ADVICE = {
    "I": "write poly(x, 2) for I(x^2), and add a column to the data for other arithmetic",
    "^": _POWER_ADVICE,
    "**": _POWER_ADVICE,
    "/": _NESTING_ADVICE,
    "%": _NESTING_ADVICE,
    "-": "terms cannot be removed; put backticks around a name that has a hyphen",
    "|": "there are no random effects; write factor(group) for a fixed effect",
    ".": "name each column",
    **dict.fromkeys(["Q", "'", '"'], "put backticks around a name, as in `wind speed`"),
    **dict.fromkeys(["C", "as.factor", "ordered"], "write factor(x)"),
    **dict.fromkeys(["bs", "ns", "cr", "s", "bSpline", "rcs"], "write spline(x, df)"),
    **dict.fromkeys(["sin", "cos", "cosinor", "cc"], "write periodic(x, period)"),
    **dict.fromkeys(["np.log", "ln", "log2", "log10"], "write log(x)"),
    **dict.fromkeys(["L", "shift"], "write lag(x, k)"),
    **dict.fromkeys(["scale", "center", "standardize"], "write x: its unit does not affect a fit"),
}


class _Token(NamedTuple):
    kind: str  # "name", "quoted", "number", "end", or the text of a symbol.
    text: str
    position: int


def _is_name_character(character: str) -> bool:
    return character == "." or f"_{character}".isidentifier()


def _split_tokens(text: str) -> Iterator[_Token]:
    start = 0
    while start < len(text):
        stop = start + 1
        if text[start] == "`" and (closing := text.find("`", stop)) > stop:
            yield _Token("quoted", text[stop:closing], start)
            stop = closing + 1
        elif number := _NUMBER_PATTERN.match(text, start):
            yield _Token("number", number[0], start)
            stop = number.end()
        elif text[start].isidentifier() or text[start] == ".":
            while stop < len(text) and _is_name_character(text[stop]):
                stop += 1
            name = text[start:stop]
            yield _Token("." if name == "." else "name", name, start)
        elif not text[start].isspace():
            stop += text.startswith("**", start)
            yield _Token(text[start:stop], text[start:stop], start)
        start = stop
    yield _Token("end", "", len(text))


def _quote_name(name: str) -> str:
    is_bare = next(_split_tokens(name))[:2] == ("name", name) and name != INTERCEPT
    return name if is_bare else f"`{name}`"


class _Parser:
    def __init__(self, text: str) -> None:
        self.text, self.tokens = text, list(_split_tokens(text))
        self.index = self.product_count = 0

    @property
    def token(self) -> _Token:
        return self.tokens[self.index]

    def accept_token(self, *kinds: str) -> _Token | None:
        if (token := self.token).kind not in kinds:
            return None
        self.index += 1
        return token

    def raise_error(self, problem: str, token: _Token | None = None) -> NoReturn:
        position = (token or self.token).position
        start, stop = max(position - 60, 0), position + 60
        context = "..." * (start > 0) + self.text[start:stop] + "..." * (stop < len(self.text))
        raise ValueError(f"formula {context!r}, position {position + 1}: {problem}")

    def raise_unexpected(self, expected: str) -> NoReturn:
        kind, text, _ = self.token
        following = self.tokens[self.index + (kind != "end")]
        if (kind, following.text) == ("-", "1") or (kind, text) == ("number", "0"):
            self.raise_error(_INTERCEPT_ADVICE)
        if kind == "`":
            self.raise_error("backticks must enclose a name")
        problem = f"expected {expected}, but found {'the end' if kind == 'end' else repr(text)}"
        if kind in ("name", "number") or kind in _ADVICE:
            problem += "; " + _ADVICE.get(kind, _ADVICE["Q"])
        self.raise_error(problem)

    def expect_token(self, kind: str, expected: str) -> None:
        if not self.accept_token(kind):
            self.raise_unexpected(expected)

    def validate_limit(self, subject: str, count: int, limit: int) -> None:
        if count > limit:
            self.raise_error(f"{subject} exceeds the limit of {limit:,}")

    def parse_formula(self) -> Formula:
        response, kinds = None, [token.kind for token in self.tokens]
        if "~" in kinds and (index := kinds.index("~")) > 0:
            if index > 1 or kinds[0] not in ("name", "quoted"):
                self.raise_error("the response before '~' must be one column name")
            response, self.index = self.token.text, 1
        self.accept_token("~")
        terms = self.parse_sum(0)
        self.expect_token("end", "'+', '*' or ':'")
        return Formula(response, tuple(sorted(filter(None, terms), key=len)))

    def merge_terms(self, terms: Iterable[Term]) -> list[Term]:
        """Remove duplicates, such as b:a after a:b."""
        distinct: dict[frozenset[Expression], Term] = {}
        for term in terms:
            distinct.setdefault(frozenset(term), term)
            self.validate_limit("the order of an interaction", len(term), MAX_INTERACTION_ORDER)
            self.validate_limit("the number of terms", len(distinct), MAX_COLUMN_COUNT)
        return list(distinct.values())

    def multiply_terms(self, left: list[Term], right: list[Term]) -> list[Term]:
        self.product_count += len(left) * len(right)
        self.validate_limit("the number of products", self.product_count, _MAX_PRODUCT_COUNT)
        return self.merge_terms(tuple(dict.fromkeys(a + b)) for a in left for b in right)

    def parse_sum(self, depth: int) -> list[Term]:
        terms = self.parse_product(depth)
        while self.accept_token("+"):
            terms += self.parse_product(depth)
        return self.merge_terms(terms)

    def parse_product(self, depth: int) -> list[Term]:
        terms = self.parse_interaction(depth)
        while self.accept_token("*"):
            right = self.parse_interaction(depth)
            terms = self.merge_terms(terms + right + self.multiply_terms(terms, right))
        return terms

    def parse_interaction(self, depth: int) -> list[Term]:
        terms = self.parse_operand(depth)
        while self.accept_token(":"):
            terms = self.multiply_terms(terms, self.parse_operand(depth))
        return terms

    def parse_operand(self, depth: int) -> list[Term]:
        self.validate_limit("the nesting depth", depth, MAX_DEPTH)
        if self.token.text == "1" and self.accept_token("number"):
            return [()]
        if not self.accept_token("("):
            return [(self.parse_expression(depth),)]
        terms = self.parse_sum(depth + 1)
        self.expect_token(")", "')'")
        return terms

    def parse_expression(self, depth: int) -> Expression:
        self.validate_limit("the nesting depth", depth, MAX_DEPTH)
        token = self.accept_token("name", "quoted") or self.raise_unexpected("a column name")
        name = token.text
        if token.kind == "quoted" or not self.accept_token("("):
            return Expression(name, _quote_name(name))
        if name not in _SIGNATURES:
            advice = _ADVICE.get(name, f"the functions are {', '.join(_SIGNATURES)}")
            self.raise_error(f"there is no function {name!r}; {advice}", token)
        inner = self.parse_expression(depth + 1)
        if self.token.kind in ("+", "-", "*", "/", ":"):
            self.raise_error(f"{name} takes one column; add a column to the data for arithmetic")
        argument = self.parse_argument(name, inner)
        suffix = "" if _SIGNATURES[name] is None else f", {argument}"
        text = f"{name}({inner.text}{suffix})"
        self.expect_token(")", f"')' to complete {text}")
        if name == "lag":
            self.validate_limit("the total lag", inner.lag + int(argument), MAX_LAG)
            return replace(inner, text=text, lag=inner.lag + int(argument))
        if inner.function or (name == "factor" and inner.log_count):
            self.raise_error(f"{name} cannot be applied to {inner.text}", token)
        if name == "log":
            return replace(inner, text=text, log_count=inner.log_count + 1)
        return replace(inner, text=text, function=name, argument=argument)

    def parse_argument(self, function: str, inner: Expression) -> float:
        if (signature := _SIGNATURES[function]) is None:
            return 0
        keyword, example, maximum = signature
        usage = f"as in {function}({inner.text}, {example})"
        if not self.accept_token(","):
            if function == "lag":
                return 1
            self.raise_error(f"{function} requires the argument {keyword}, {usage}")
        if self.token.text == keyword and self.accept_token("name"):
            self.expect_token("=", "'='")
        token = self.token
        value = float(token.text) if self.accept_token("number") else math.nan
        is_positive = 0 < value < math.inf or (value == 0 and function == "lag")
        if not is_positive or (maximum is not None and not value.is_integer()):
            requirement = "a positive number" if maximum is None else "a positive integer"
            self.raise_error(f"{keyword} of {function} must be {requirement}, {usage}", token)
        if maximum is not None and value > maximum:
            self.raise_error(f"{keyword} of {function} exceeds the limit of {maximum:,}", token)
        return int(value) if value.is_integer() and value < 2**53 else value


def parse_formula(text: str) -> Formula:
    """Parse a formula. No part of it is evaluated as code.

    Args:
        text: Such as `"speed + periodic(hour, 24)"`. docs/formulas.md gives the syntax.

    Returns:
        Its response and its distinct terms.

    Raises:
        ValueError: The syntax is invalid, or a limit is exceeded. The message has the position.
    """
    if not isinstance(text, str):
        raise ValueError(f"a formula must be a string such as 'x + z', not {type(text).__name__}")
    if len(text) > MAX_FORMULA_LENGTH:
        raise ValueError(
            f"the formula has {len(text):,} characters, but the limit is {MAX_FORMULA_LENGTH:,}"
        )
    return _Parser(text).parse_formula()
