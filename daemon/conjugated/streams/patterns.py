"""Shell globs, as `fnmatch.fnmatchcase` reads them, matched against many names at once.

A glob is split into a fixed prefix, which rules out most names quickly, and a *program* for the rest, which a kernel
runs on each name's bytes. A program is a flat array of steps:

- `STAR` takes any number of characters.
- `SET, n`, and then n pairs of a lowest and a highest code point, takes one character within those ranges.
- `NOT_SET`, laid out alike, takes one character outside them.

So a plain character is a set of one, and `?` is a `NOT_SET` without ranges.
"""

import re

import numpy as np

from conjugated_client.protocol.errors import OverLimit
from conjugated_client.protocol.limits import NAME_BYTES

from ..compiled.kernels import Bytes, BytesOut, Mask, Offsets, inlined, kernel
from ..pacing import aside
from .texts import Texts, equal

STAR, SET, NOT_SET = range(3)
_WORD_BYTES = 8
# A run of stars, a set in brackets (its groups are the "!" and the members), or any one character.
_TOKEN = re.compile(r"\*+|\[(!?+)(\]?+[^\]]*)\]|.", re.DOTALL)
# A member of a set: one character, or a range such as "a-z".
_MEMBER = re.compile(r"(.)(?:-(.))?", re.DOTALL)


def has_wildcard(pattern: str) -> bool:
    """Whether a pattern can match anything but its own text."""
    return any(character in pattern for character in "*?[")


def may_overlap(left: str, right: str) -> bool:
    """False only if no name can match both globs, as far as their fixed beginnings and ends tell."""
    left_parts = re.split(r"[]*?[]", left)
    right_parts = re.split(r"[]*?[]", right)
    shorter_start, longer_start = sorted([left_parts[0], right_parts[0]], key=len)
    shorter_end, longer_end = sorted([left_parts[-1], right_parts[-1]], key=len)
    return longer_start.startswith(shorter_start) and longer_end.endswith(shorter_end)


class Glob:
    """A pattern that is ready to be matched."""

    def __init__(self, pattern: str) -> None:
        if len(pattern) > NAME_BYTES:
            raise OverLimit(f"the pattern has {len(pattern)} characters; the limit is {NAME_BYTES}")
        self.pattern = pattern
        prefix = re.split(r"[*?[]", pattern)[0]  # Compared a word at a time, so a spare word follows it.
        self._prefix = np.frombuffer(prefix.encode(errors="replace") + bytes(_WORD_BYTES), np.uint8)
        program: list[int] = []
        for token in _TOKEN.finditer(pattern, len(prefix)):
            program += _step_for(token)
        self._program = np.array(program, np.int64)

    def matches(self, texts: Texts) -> Mask:
        """Whether each text matches as a whole."""
        matched = np.empty(texts.size, np.uint8)
        # At worst, every step of the program is tried at every byte.
        steps = int(texts.starts[-1] - texts.starts[0]) * (1 + self._program.size // 8)
        aside(steps, lambda: _match_all(self._prefix, self._program, *texts, matched))
        return matched.view(bool)


def _step_for(token: re.Match[str]) -> list[int]:
    """The step of a program that stands for one token of a glob."""
    text = token[0]
    negated, members = token.groups()
    if text.startswith("*"):
        return [STAR]
    if members is None:
        members = "" if text == "?" else text
    bounds: list[int] = []
    for low, high in _MEMBER.findall(members):
        bounds += [ord(low), ord(high or low)]
    return [NOT_SET if negated or not members else SET, len(bounds) // 2, *bounds]


@inlined
def _character(content: Bytes, position: int) -> tuple[int, int]:
    """The code point at `position` in UTF-8, and where the next begins."""
    first = int(content[position]) + 0  # The addition makes Numba widen the byte to a full integer.
    if first < 0x80:
        return first, position + 1
    # The first byte's high bits give the length, and each further byte holds six bits (RFC 3629, section 3).
    if first < 0xE0:
        length = 2
    elif first < 0xF0:
        length = 3
    else:
        length = 4
    point = first & (0x7F >> length)
    for offset in range(1, length):
        point = (point << 6) | (content[position + offset] & 0x3F)
    return point, position + length


@inlined
def _only_ascii(program: Offsets, step: int) -> int:
    """The one ASCII character that a step takes, or -1 if it takes others."""
    is_one = program[step] == SET and program[step + 1] == 1 and program[step + 2] == program[step + 3]
    return int(program[step + 2]) if is_one and program[step + 2] < 0x80 else -1


@inlined
def _match(program: Offsets, content: Bytes, position: int, end: int) -> bool:
    """Whether the bytes from `position` to `end` match the program.

    A star first takes nothing. When a later step fails, the last star takes one more character, and the steps after
    it are tried again.
    """
    step = 0
    after_star = -1  # The step after the last star, if there has been one.
    retry = 0  # Where the text after that star is taken to begin.
    while position < end:
        if step < program.size and program[step] == STAR:
            step += 1
            if step == program.size:
                return True
            after_star = step
            retry = position
            continue
        if step < program.size:
            point, following = _character(content, position)
            next_step = step + 2 + 2 * program[step + 1]
            inside = False
            for low in range(step + 2, next_step, 2):
                inside |= program[low] <= point <= program[low + 1]
            if inside == (program[step] == SET):
                step = next_step
                position = following
                continue
        if after_star < 0:
            return False
        # Only the last star needs to take more, which keeps the work at name times pattern.
        retry = _character(content, retry)[1]
        wanted = _only_ascii(program, after_star)
        while wanted >= 0 and retry < end and content[retry] != wanted:  # Several times faster than a step each.
            retry += 1
        step = after_star
        position = retry
    # The text has ended, so nothing but a star may be left of the program.
    return bool(step == program.size or (step == program.size - 1 and program[step] == STAR))


@kernel
def _match_all(prefix: Bytes, program: Offsets, content: Bytes, starts: Offsets, matched: BytesOut) -> None:
    length = prefix.size - _WORD_BYTES
    for i in range(matched.size):
        start = starts[i]
        end = starts[i + 1] - 1
        begins = end - start >= length and equal(content, start, prefix, 0, length)
        matched[i] = begins and _match(program, content, start + length, end)
