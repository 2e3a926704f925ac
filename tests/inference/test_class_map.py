from dataclasses import replace

from samples import make_random_graph

from td2_d2.inference.class_map import ClassMap
from td2_d2.structures import Vocabulary


def test_class_map_prefers_rule_over_name_and_name_over_synonym():
    vocabulary = Vocabulary.ungrouped(["adult", "child", "cup/glass/bottle", "sofa"], ["near"])
    names = ("Child", "person", "mug", "couch", "sofa", "wall", "adult")
    graph = make_random_graph(0, frames=1, objects=len(names), presence=1)
    class_map = ClassMap(vocabulary.objects, {"sofa": "child", "adult": None})
    mapped = class_map.map_graph(replace(graph, labels=names, object_label=graph.object_id))
    mapped_names = [mapped.labels[label] for label in mapped.object_label]
    assert mapped_names == ["child", "adult", "cup/glass/bottle", "sofa", "child"]
    assert class_map.describe_unmapped() == "wall (1x)"
