"""The compiled globs, name index and sort, each checked against what Python has for the same job."""

from fnmatch import fnmatchcase

from hypothesis import given, settings
from hypothesis import strategies as st

from conjugated.streams.names import NameIndex
from conjugated.streams.patterns import Glob
from conjugated.streams.texts import Texts


@settings(max_examples=1000)
@given(st.text("ab.é😀*?[]!-", max_size=8), st.lists(st.text("ab.é😀*[]!-\n", max_size=5), max_size=20))
def test_globs_match_as_fnmatch_does(pattern, names):
    assert Glob(pattern).matches(Texts.of(names)).tolist() == [fnmatchcase(name, pattern) for name in names]


@given(st.lists(st.lists(st.text("abé", max_size=20), max_size=50)))
def test_the_index_numbers_names_as_a_dict_would(batches):
    index = NameIndex()
    numbers = {}
    for names in batches:
        assert index.find(Texts.of(names)).tolist() == [numbers.get(name, 0) for name in names]
        assert index.add(Texts.of(names)).tolist() == [numbers.setdefault(name, len(numbers) + 1) for name in names]
    assert {name: index.find_one(name) for name in numbers} == numbers


@given(st.text("ab", max_size=9), st.lists(st.lists(st.sampled_from(["a", "é", "😀", "long-part"]), max_size=6)))
def test_names_are_ordered_by_code_point(prefix, parts):
    names = [prefix + "".join(part) for part in parts]
    assert [names[position] for position in Texts.of(names).order()] == sorted(names)
