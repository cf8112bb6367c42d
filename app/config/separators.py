"""Detects commas that could be either list separators or part of a number."""

import re
from itertools import pairwise

import yaml

NUMBER_FORMAT_ADVICE = "Write numbers with a decimal point and without thousands separators"

_INTEGER = re.compile(r"[-+]?(0|[1-9][0-9]*+)")
_ZERO_PADDED = re.compile(r"0[0-9]")
_FRACTION_DIGITS = re.compile(r"[0-9]++([eE][-+]?[0-9]++)?")


def is_split_number(left: str, right: str) -> bool:
    """Return whether `left,right` is like 1,024 or 0,001, where `right` has a leading zero."""
    return bool(_INTEGER.fullmatch(left) and _ZERO_PADDED.match(right))


def could_be_decimal(left: str, right: str) -> bool:
    """Return whether `left,right` is a valid number with a decimal comma, like 0,5 or 2,5e-4."""
    return bool(_INTEGER.fullmatch(left) and _FRACTION_DIGITS.fullmatch(right))


def describe_ambiguity(left: str, right: str) -> str:
    """Return the error message for an ambiguous `left,right`, without a final period."""
    return (
        f"{left:.20},{right:.20} is ambiguous: it could be one number or two. "
        f"{NUMBER_FORMAT_ADVICE}"
    )


def find_ambiguous_pair(node: yaml.CollectionNode) -> tuple[yaml.Node, yaml.Node] | None:
    """Return two adjacent scalars of a flow collection that may be one number, if any.

    The detected forms are `[1,024]`, `[0,5, 0,25]` and `{lr: 0,5}`.
    """
    if isinstance(node, yaml.MappingNode):
        for (_, left), (right, value) in pairwise(node.value):
            if value.value == "" and _is_decimal_pair(left, right):
                return left, right
        return None
    pairs = list(pairwise(node.value))
    for left, right in pairs:
        if _are_adjacent(left, right) and is_split_number(left.value, right.value):
            return left, right
    if (
        len(node.value) >= 4
        and len(node.value) % 2 == 0
        and all(_is_decimal_pair(*pair) for pair in pairs[::2])
        and not any(_are_adjacent(*pair) for pair in pairs[1::2])
    ):
        return pairs[0]
    return None


def _is_decimal_pair(left: yaml.Node, right: yaml.Node) -> bool:
    return _are_adjacent(left, right) and could_be_decimal(left.value, right.value)


def _are_adjacent(left: yaml.Node, right: yaml.Node) -> bool:
    """Return whether both nodes are unquoted scalars with one character between them."""
    unquoted = all(isinstance(node, yaml.ScalarNode) and not node.style for node in (left, right))
    return unquoted and bool(right.start_mark.index == left.end_mark.index + 1)
