import copy
import json
import pickle

import pytest

from gaussmix.errors import InputError, Note, located, note_of

PARTS = "Saw {braces}.", "Pass {missing}.", "Or set {init}."


def flags(name, value):
    return f"--{name} {value}" if name == "missing" else None


@pytest.mark.parametrize("again", [lambda x: x, copy.deepcopy, lambda x: pickle.loads(pickle.dumps(x))])
def test_a_message_is_spelt_for_each_interface(again):
    note, error = (
        again(Note(*PARTS, code="c", missing="{?}")),
        again(InputError(*PARTS, code="c", missing="{?}")),
    )
    assert (
        note
        == str(error)
        == json.loads(json.dumps(note))
        == "Saw {braces}. Pass missing='{?}'. Or set init=."
    )
    for message in note, note_of(error):
        assert (message.code, message.spelt(flags)) == ("c", "Saw {braces}. Pass --missing {?}.")


def test_an_error_keeps_its_remedies_when_it_is_placed():
    placed = located("a.csv", InputError(*PARTS, missing=1))
    assert note_of(placed).spelt(flags) == "a.csv: Saw {braces}. Pass --missing 1."
    assert str(located("a.csv", ValueError("Bad {cell}."))) == "a.csv: Bad {cell}."
