import pyarrow as pa

from planogram.evaluation.segments import segments_of


def sizes(values):
    return {name: len(rows) for name, rows in segments_of(pa.chunked_array([values]))}


def test_many_numbers_fall_into_quartiles():
    assert sizes([*map(float, range(100)), None]) == {
        "0 to 24": 25,
        "25 to 49": 25,
        "50 to 74": 25,
        "75 to 99": 25,
        "(missing)": 1,
    }


def test_rare_categories_are_pooled():
    found = sizes([*"abcdefghijklmno", *"zzz"])
    assert (len(found), found["z"], found["(other)"]) == (13, 3, 4)


def test_flags_and_lists_name_their_groups():
    assert sizes([True, False, True]) == {"False": 1, "True": 2}
    assert sizes([["a", "b"], ["a", "b"], ["c"]]) == {"a, b": 2, "c": 1}
