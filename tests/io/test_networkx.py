import pytest
from samples import make_random_graph

from td2_d2.errors import InputError
from td2_d2.io.networkx import to_networkx


@pytest.mark.parametrize("seed", range(3))
def test_to_networkx_preserves_relations_per_frame_and_as_spans(seed):
    graph = make_random_graph(seed)
    expected = {
        (graph.object_frame[s], graph.object_id[s], graph.predicates[p], graph.object_id[o])
        for s, p, o in zip(graph.relation_subject, graph.relation_predicate, graph.relation_object)
    }
    assert expected == {
        (frame, s, predicate, o)
        for frame in graph.frames
        for s, o, predicate in to_networkx(graph, frame).edges(data="predicate")
    }
    video_graph = to_networkx(graph)
    assert expected == {
        (frame, s, span["predicate"], o)
        for s, o, span in video_graph.edges(data=True)
        for frame in range(span["begin"], span["end"])
    }
    assert video_graph.nodes[0] == {"label": "person"}
    assert to_networkx(graph, 0).nodes[graph.object_id[0]]["box"] == tuple(graph.boxes[0])


def test_to_networkx_rejects_missing_frame():
    with pytest.raises(InputError, match="no frame 99"):
        to_networkx(make_random_graph(0), 99)
