"""Shell globs, as `fnmatch.fnmatchcase` reads them, matched against many names at once."""

import re

import numpy as np

from conjugated_client.protocol.errors import OverLimit
from conjugated_client.protocol.limits import NAME_BYTES

from ..compiled.kernels import Bytes, BytesOut, Mask, Offsets, inlined, kernel
from ..pacing import aside
from .texts import Texts, equal

# A program is a list of steps. Each is STAR, or [SET or NOT_SET, n, then n pairs of lowest and highest].
STAR, SET, NOT_SET = range(3)
_TOKEN = re.compile(r"\*+|\[(!?+)(\]?+[^\]]*)\]|.", re.DOTALL)
_MEMBER = re.compile(r"(.)(?:-(.))?", re.DOTALL)


def has_wildcard(pattern: str) -> bool:
    return any(character in pattern for character in "*?[")


def may_overlap(left: str, right: str) -> bool:
    """False only if no name can match both globs, as far as their fixed beginnings and ends tell."""
    left_parts, right_parts = re.split(r"[]*?[]", left), re.split(r"[]*?[]", right)
    starts, ends = sorted([left_parts[0], right_parts[0]], key=len), sorted([left_parts[-1], right_parts[-1]], key=len)
    return starts[1].startswith(starts[0]) and ends[1].endswith(ends[0])


class Glob:
    def __init__(self, pattern: str) -> None:
        if len(pattern) > NAME_BYTES:
            raise OverLimit(f"the pattern has {len(pattern)} characters; the limit is {NAME_BYTES}")
        self.pattern = pattern
        prefix = re.split(r"[*?[]", pattern)[0]  # Compared a word at a time, so a spare word follows it.
        self._prefix = np.frombuffer(prefix.encode(errors="replace") + bytes(8), np.uint8)
        program: list[int] = []
        for token in _TOKEN.finditer(pattern, len(prefix)):
            if token[0][0] == "*":
                program.append(STAR)
                continue
            members = "" if token[0] == "?" else token[0] if token[2] is None else token[2]
            ranges = [ord(end) for low, high in _MEMBER.findall(members) for end in (low, high or low)]
            program += [NOT_SET if token[1] or not members else SET, len(ranges) // 2, *ranges]
        self._program = np.array(program, np.int64)

    def matches(self, texts: Texts) -> Mask:
        matched = np.empty(texts.size, np.uint8)
        # At worst, every step of the program is tried at every byte.
        steps = int(texts.starts[-1] - texts.starts[0]) * (1 + self._program.size // 8)
        aside(steps, lambda: _match_all(self._prefix, self._program, *texts, matched))
        return matched.view(bool)


@inlined
def _character(content: Bytes, position: int) -> tuple[int, int]:
    """The code point at `position` in UTF-8, and where the next begins."""
    first = int(content[position]) + 0
    if first < 0x80:
        return first, position + 1
    length = 2 if first < 0xE0 else 3 if first < 0xF0 else 4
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
    step, after_star, retry = 0, -1, 0
    while position < end:
        if step < program.size and program[step] == STAR:
            step += 1
            if step == program.size:
                return True
            after_star, retry = step, position
            continue
        if step < program.size:
            point, following = _character(content, position)
            next_step = step + 2 + 2 * program[step + 1]
            inside = False
            for low in range(step + 2, next_step, 2):
                inside |= program[low] <= point <= program[low + 1]
            if inside == (program[step] == SET):
                step, position = next_step, following
                continue
        if after_star < 0:
            return False
        # Only the last star needs to take more, which keeps the work at name times pattern.
        retry = _character(content, retry)[1]
        wanted = _only_ascii(program, after_star)
        while wanted >= 0 and retry < end and content[retry] != wanted:  # Several times faster than a step each.
            retry += 1
        step, position = after_star, retry
    return bool(step == program.size or (step == program.size - 1 and program[step] == STAR))


@kernel
def _match_all(prefix: Bytes, program: Offsets, content: Bytes, starts: Offsets, matched: BytesOut) -> None:
    length = prefix.size - 8
    for i in range(matched.size):
        start, end = starts[i], starts[i + 1] - 1
        begins = end - start >= length and equal(content, start, prefix, 0, length)
        matched[i] = begins and _match(program, content, start + length, end)
