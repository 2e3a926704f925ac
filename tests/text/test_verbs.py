from td2_d2.text.verbs import find_verb_indices, get_verb_forms, is_one_sided, to_gerund


def test_to_gerund_adds_suffix():
    base_forms = "ride, sit on, tie, see, push, fix, open, bring, pick up, holding, next to, use"
    gerunds = "riding, sitting on, tying, seeing, pushing, fixing, opening, bringing, picking up, "
    assert ", ".join(map(to_gerund, base_forms.split(", "))) == gerunds + "holding, next to, using"


def test_to_gerund_handles_stress_and_irregular_verbs():
    assert [to_gerund(verb) for verb in ("prefer", "visit", "singe")] == [
        "preferring",
        "visiting",
        "singeing",
    ]
    assert get_verb_forms("has")["doing"] == "having"


def test_is_one_sided_classifies_verbs():
    one_sided = "push, Pushing, pick_up, hold down, kick someone, carry a person, stab, choke"
    assert all(map(is_one_sided, one_sided.split(", ")))
    assert not any(map(is_one_sided, ["hug", "hold hands with", "look at", "fight", "person"]))


def test_base_form_drops_third_person_suffix():
    inputs = "hugs, kisses, carries, ties, rides, skis, pushes, fixes, goes to, uses, shakes hands"
    base_forms = "hug, kiss, carry, tie, ride, ski, push, fix, go to, use, shake hands"
    unchanged = ", kiss, towards, across, focus on"
    actual = (get_verb_forms(name)["verb"] for name in (inputs + unchanged).split(", "))
    assert ", ".join(actual) == base_forms + unchanged


def test_verb_lookup_handles_synonyms_and_articles():
    known_names = "lay_on", "talk_on_phone", "drinking_from", "hold"
    inputs = "lies on", "talking on the phone", "drink", "grip", "pick up"
    assert find_verb_indices(inputs, known_names).tolist() == [0, 1, 2, 3, -1]


def test_verb_lookup_matches_inflections():
    known_names = "hold", "sitting_on", "kick", "carry", "carrying", "_"
    inputs = "holding, hold, sits on, kick someone, carry, carrying, sit, kicks, kicking"
    assert find_verb_indices(inputs.split(", "), known_names).tolist() == [
        -1,
        0,
        1,
        -1,
        3,
        4,
        -1,
        2,
        -1,
    ]
