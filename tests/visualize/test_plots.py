from matplotlib.image import imread
from samples import make_random_graph

from td2_d2.evaluation import evaluate_frames
from td2_d2.structures import Vocabulary
from td2_d2.structures.statistics import LabelStatistics
from td2_d2.visualize.plots import plot_results


def test_plot_results_writes_available_plots_without_mathtext(tmp_path):
    vocabulary = Vocabulary.ungrouped("ab", [r"$\nonsense{$", "near"])
    graphs = [make_random_graph(0, vocabulary)]
    results = evaluate_frames(graphs, graphs, vocabulary, LabelStatistics.count(graphs, vocabulary))
    paths = plot_results(results, tmp_path)
    assert [path.name for path in paths] == [
        "curve.png",
        "recall_per_predicate.png",
        "confusion.png",
    ]
    assert all(imread(path)[..., :3].std() > 0.05 for path in paths)
    assert plot_results({"relation_detection": {"mAP": 1.0}}, tmp_path) == []
