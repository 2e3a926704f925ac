"""English inflection of open-vocabulary predicates, and what they imply about participants."""

import re
from collections.abc import Sequence
from functools import lru_cache

import numpy as np
from lemminflect import getInflection, getLemma

from ..structures.vocabulary import find_name_indices
from .names import to_display_name

_PREPOSITION = re.compile(
    "above|across|against|at|behind|below|beside|by|from|in|inside|into|near|next|of|off|on|onto|"
    "out|outside|over|to|towards|under|up|with"
)
_PERSON_SUFFIX = re.compile(" (someone|somebody|people|(a |another )?person)$")
_BETWEEN_PEOPLE = re.compile(
    r"(argu|chat|speak|talk|whisper)\w* (to|with)|(hold|shak)\w* hands( with)?|high.five|fist.bump"
)
# Physical actions of one person on another that are not reciprocal.
_ONE_SIDED = re.compile(
    "(attacking|beating|carrying|choking|dragging|feeding|grabbing|hitting|holding|kicking|lifting|"
    "picking|pinning|pulling|punching|pushing|restraining|shoving|slapping|stabbing|strangling|"
    "striking|tackling|touching|washing)( (up|down|back|away|over))?"
)
# Synonyms of the starter model's predicates.
_SYNONYMS = {
    "drinking": "drinking with",
    "drinking from": "drinking with",
    "grasping": "holding",
    "gripping": "holding",
    "lying on": "laying on",
    "sitting in": "sitting on",
    "watching": "looking at",
}


def to_prompt_text(name: str) -> str:
    """Return a class or predicate name as lowercase words, for use in a sentence."""
    return to_display_name(name).lower()


def _get_base_form(phrase: str) -> str:
    """Return "carry" for "carries", and "holding" for "is holding"."""
    first, *rest = re.sub("^(is|are) ", "", phrase).split(" ")
    if first.endswith("s") and not _PREPOSITION.fullmatch(first):
        first = getLemma(first, "VERB")[0]
    return " ".join([first, *rest])


def to_gerund(phrase: str) -> str:
    """Return "texting on" for "text on". A leading preposition or gerund is left unchanged."""
    first, *rest = phrase.split(" ")
    is_gerund = first.endswith("ing") and getLemma(first, "VERB")[0] != first
    if not first or is_gerund or _PREPOSITION.fullmatch(first):
        return phrase
    return " ".join([getInflection(first, "VBG")[0], *rest])


def get_verb_forms(predicate: str) -> dict[str, str]:
    """Return the forms of ``predicate`` for prompts, such as "text on", "texting on", "texting".

    A trailing person is dropped: "kick someone" becomes "kick".
    """
    verb = _get_base_form(_PERSON_SUFFIX.sub("", to_prompt_text(predicate)))
    *leading_words, last_word = (gerund := to_gerund(verb)).split()
    activity = (
        " ".join(leading_words) if leading_words and _PREPOSITION.fullmatch(last_word) else gerund
    )
    return {"verb": verb, "doing": gerund, "activity": activity}


@lru_cache(maxsize=2048)  # a model's predicates are looked up for each detected frame
def _get_verb_key(name: str) -> str:
    """Return the key that all inflections and synonyms of a predicate share."""
    form = to_gerund(_get_base_form(re.sub(" (an?|the) ", " ", to_prompt_text(name))))
    return _SYNONYMS.get(form, form)


def find_verb_indices(names: Sequence[str], known_names: Sequence[str]) -> np.ndarray:
    """Return the index of each name in ``known_names``, or -1.

    Inflections ("holds", "holding") and synonyms ("grip") match "hold", unless another of ``names``
    already matches it.

    Args:
        names: the predicates to look up.
        known_names: the predicates to search.
    """
    rows = find_name_indices(names, known_names)
    if (rows >= 0).all():  # avoids loading the inflection tables
        return rows
    for index, row in enumerate(
        find_name_indices(map(_get_verb_key, names), list(map(_get_verb_key, known_names)))
    ):
        if rows[index] < 0 and row not in rows:
            rows[index] = row
    return rows


def requires_person_object(predicate: str) -> bool:
    """Return whether the object must be a person, as for "kick someone" and "talk to"."""
    name = to_prompt_text(predicate)
    return bool(_PERSON_SUFFIX.search(name) or _BETWEEN_PEOPLE.fullmatch(name))


def is_one_sided(predicate: str) -> bool:
    """Return True for "push" and "pick up", and False for "hug", "hold hands with" or "look at"."""
    return bool(_ONE_SIDED.fullmatch(get_verb_forms(predicate)["doing"]))
