"""Report how strong each conditional bias of a training set is, and plot MVSGG's support and query
sets side by side."""

import argparse
from pathlib import Path

from ..errors import InputError
from .main import add_import_option

_LEGEND = """\
bits, % of entropy: the mutual information of the condition and the value that it gives away
% against: relations whose condition makes their value less likely than it is overall
farthest, random, uniform: KL divergence of each kind of query set from the support set, in nats"""


def add_arguments(parser: argparse.ArgumentParser) -> None:
    source = parser.add_mutually_exclusive_group(required=True)
    source.add_argument("--data", metavar="DIR", help="a data directory; its train split is used")
    source.add_argument("--dataset", metavar="NAME", help="a dataset, such as action_genome_train")
    parser.add_argument(
        "--output", metavar="DIR", type=Path, required=True, help="the output directory"
    )
    parser.add_argument(
        "--support-fraction",
        type=float,
        default=0.6,
        metavar="F",
        help="fraction of the videos in the support set (default: 0.6)",
    )
    parser.add_argument(
        "--query-fraction",
        type=float,
        default=0,
        metavar="F",
        help="fraction of the videos in each query set (default: 0, automatic)",
    )
    parser.add_argument(
        "--query-pairs",
        type=float,
        default=0,
        metavar="F",
        help="build query sets from this fraction of the pairs (default: 0, entire videos)",
    )
    add_import_option(parser)
    parser.add_argument(
        "--draws", type=int, default=5, help="episodes to average the divergences over (default: 5)"
    )


def run(args: argparse.Namespace) -> None:
    from ..data.biases.episodes import STRATEGIES, EpisodeBuilder
    from ..data.biases.report import compare_conditionals, compute_bias_table
    from ..data.datasets.data_directory import load_directory_split, load_directory_vocabulary
    from ..data.datasets.summary import format_text_table
    from ..utils.file_io import check_writable, write_json
    from ..visualize.bias_plots import plot_conditionals

    if args.draws < 1:
        raise InputError(f"--draws must be at least 1, got {args.draws}")
    if not 0 <= args.query_pairs <= 1:
        raise InputError(f"--query-pairs must be between 0 and 1, got {args.query_pairs}")
    check_writable(args.output)
    if args.data is not None:
        records, vocabulary = (
            load_directory_split(args.data, "train"),
            load_directory_vocabulary(args.data),
        )
    else:
        from ..config.vocabulary import get_dataset_vocabulary
        from ..data.catalog import load_dataset

        records, vocabulary = load_dataset(args.dataset), get_dataset_vocabulary(args.dataset)
    fractions = args.support_fraction, args.query_fraction
    builder = EpisodeBuilder(records, vocabulary, *fractions, pair_fraction=args.query_pairs)
    episode = builder.sample_episode(0, 0)
    table = compute_bias_table(records, vocabulary, builder, args.draws)
    sizes = {"videos": len(records), "support": builder.support_size, "query": builder.query_size}
    if episode.pairs:
        sizes["query"] = max(map(len, episode.pairs.values()))
    write_json(args.output / "biases.json", {**sizes, "draws": args.draws, "types": table})

    for name, conditionals in builder.conditionals.items():
        panels = compare_conditionals(conditionals, episode)
        plot_conditionals(args.output / f"{name}.png", conditionals.counts.bias.formula, panels)

    rows = [[name, *(f"{value:.2f}" for value in row.values())] for name, row in table.items()]
    heading = "{videos:,} videos; support set {support:,}; each query set {query:,}".format(**sizes)
    print(f"{heading}{' pairs at most' if episode.pairs else ''}\n")
    print(format_text_table([["", "bits", "% of entropy", "% against", *STRATEGIES], *rows]))
    print(f"\n{_LEGEND}\nWrote biases.json and one plot for each type to {args.output}")
