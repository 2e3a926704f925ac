"""Action Genome's classes and predicates (Ji et al., CVPR 2020), in their official order."""

from .vocabulary import PredicateGroup, Vocabulary

_OBJECTS = """
    person bag bed blanket book box broom chair closet/cabinet clothes cup/glass/bottle dish door
    doorknob doorway floor food groceries laptop light medicine mirror paper/notebook phone/camera
    picture pillow refrigerator sandwich shelf shoe sofa/couch table television towel vacuum window
"""
_ATTENTION = "looking_at not_looking_at unsure"
_SPATIAL = "above beneath in_front_of behind on_the_side_of in"
_CONTACTING = """
    carrying covered_by drinking_from eating have_it_on_the_back holding leaning_on lying_on
    not_contacting other_relationship sitting_on standing_on touching twisting wearing wiping
    writing_on
"""

ACTION_GENOME = Vocabulary(
    objects=tuple(_OBJECTS.split()),
    subject="person",
    predicate_groups=(
        PredicateGroup("attention", tuple(_ATTENTION.split()), exclusive=True),
        PredicateGroup("spatial", tuple(_SPATIAL.split()), reversed=True),
        PredicateGroup("contacting", tuple(_CONTACTING.split())),
    ),
)
