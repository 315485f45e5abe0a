"""Wording for reprs."""

from typing import SupportsInt


def counted(number: SupportsInt, noun: str) -> str:
    return f"{int(number):,} {noun}{'' if int(number) == 1 else 's'}"
