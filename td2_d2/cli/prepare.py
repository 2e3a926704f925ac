"""Extract, convert and check a dataset, and print its statistics."""

import argparse
import math
import os
from pathlib import Path
from typing import TYPE_CHECKING

from ..errors import InputError
from .main import add_import_option
from .track_options import add_track_options, build_track_format

if TYPE_CHECKING:
    from ..inference.track_source import TrackSource

_DEFAULT_RATE = 2.0


def add_arguments(parser: argparse.ArgumentParser) -> None:
    subparsers = parser.add_subparsers(dest="dataset_type", required=True, metavar="TYPE")

    def add_subcommand(
        name: str, summary: str, is_builtin: bool = False
    ) -> argparse.ArgumentParser:
        subparser = subparsers.add_parser(name, help=summary, description=summary)
        default = f" (default: $DETECTRON2_DATASETS/{name})" if is_builtin else ""
        nargs, help_text = "?" if is_builtin else None, f"the input directory{default}"
        subparser.add_argument("directory", metavar="DIR", nargs=nargs, help=help_text)
        return subparser

    genome = add_subcommand(
        "action_genome", "extract Action Genome's labeled frames from videos/", True
    )
    genome.add_argument(
        "--workers",
        type=int,
        default=os.cpu_count() or 1,
        metavar="N",
        help="number of extraction threads (default: CPU count)",
    )
    genome.add_argument(
        "--sample",
        metavar="FILE.jpg",
        help="output image of sample frames (default: DIR/sample.jpg)",
    )
    add_subcommand("vidvrd", "check VidVRD", True)
    add_subcommand("vidor", "check VidOR", True)
    add_subcommand("folder", "check a --data directory of scene graph files")
    summary = "write the labels of a registered dataset as a scene graph file"
    truth = subparsers.add_parser("truth", help=summary, description=summary)
    truth.add_argument("dataset", metavar="NAME", help="a dataset, such as action_genome_test")
    truth.add_argument("--output", metavar="FILE.jsonl.gz", required=True, help="the output file")
    truth.add_argument("--vocabulary", metavar="FILE", help="also write the vocabulary to FILE")
    add_import_option(truth)
    labels = add_subcommand(
        "labels", "convert videos/, relations.csv and any tracks/ to a --data directory"
    )
    starter = add_subcommand(
        "starter", "convert vcoco/ and hico_det/ to the starter model's training data"
    )
    for subparser in (labels, starter):
        subparser.add_argument(
            "--output", metavar="DIR", required=True, help="the output directory"
        )
    labels.add_argument(
        "--max-cut",
        type=float,
        default=50,
        metavar="PERCENT",
        help="percentage of a row's span that may lack boxes (default: 50)",
    )
    labels.add_argument(
        "--class-map", metavar="FILE", help='JSON class map, such as {"41": "cup", "wall": null}'
    )
    labels.add_argument(
        "--detector", metavar="NAME", help="the detector to use if there is no tracks/"
    )
    labels.add_argument(
        "--rate",
        type=float,
        metavar="FPS",
        help=f"the detector's sampling rate (default: {_DEFAULT_RATE})",
    )
    add_track_options(labels)


def run(args: argparse.Namespace) -> None:
    from ..data.datasets.data_directory import (
        find_split_files,
        get_builtin_directory,
        load_directory_split,
        load_directory_vocabulary,
    )
    from ..data.datasets.summary import describe_dataset
    from ..utils.file_io import check_writable

    if args.dataset_type == "truth":
        _export_ground_truth(args.dataset, args.output, args.vocabulary)
        return
    if "output" in args:
        check_writable(args.output)
    directory = (
        get_builtin_directory(args.dataset_type) if args.directory is None else Path(args.directory)
    )
    if args.dataset_type == "labels":
        _prepare_labels(directory, args)
    elif args.dataset_type == "starter":
        from ..data.datasets.starter import prepare_starter

        print(prepare_starter(directory, args.output))
    elif args.dataset_type == "folder":
        splits = {
            split: load_directory_split(directory, split) for split in find_split_files(directory)
        }
        print(describe_dataset(splits, load_directory_vocabulary(directory)))
    elif args.dataset_type == "action_genome":
        _prepare_action_genome(
            directory, args.workers, Path(args.sample or directory / "sample.jpg")
        )
    else:
        from ..data.datasets.video_relations import VIDOR, VIDVRD

        layout = VIDVRD if args.dataset_type == "vidvrd" else VIDOR
        splits = layout.load_available_splits(directory)
        print(describe_dataset(splits, layout.load_vocabulary(directory)))
        for split in layout.splits.keys() - splits.keys():
            print(f"{split}: {directory / layout.splits[split]} is missing")
        print("\nEach frame counted here stands for a segment of 30.")


def _export_ground_truth(name: str, output: str, vocabulary: str | None) -> None:
    from ..config.vocabulary import get_dataset_vocabulary
    from ..data.catalog import load_dataset
    from ..io.graphs import write_graphs
    from ..structures import get_labeled_graph
    from ..utils.file_io import check_outputs, get_content_suffix, write_json

    if get_content_suffix(output) != ".jsonl":
        raise InputError(f"--output must end in .jsonl or .jsonl.gz (one video per line): {output}")
    check_outputs([output, vocabulary], [])
    records = load_dataset(name)
    write_graphs(output, map(get_labeled_graph, records))
    if vocabulary:
        write_json(vocabulary, get_dataset_vocabulary(name))
    print(f"Wrote {len(records):,} videos to {output}")


def _prepare_labels(directory: Path, args: argparse.Namespace) -> None:
    from ..data.datasets.custom_labels import prepare_custom_labels
    from ..utils.file_io import read_json

    if not 0 <= args.max_cut <= 100:
        raise InputError(f"--max-cut must be a percentage from 0 to 100, got {args.max_cut:g}")
    class_map = read_json(args.class_map, dict[str, str | None]) if args.class_map else {}
    if (directory / "tracks").exists() and (args.detector or args.rate is not None):
        raise InputError(f"--detector and --rate cannot be used if {directory / 'tracks'} exists")
    if args.rate is not None and not 0 < args.rate < math.inf:
        raise InputError(f"--rate must be a positive, finite frame rate, got {args.rate:g}")

    def find_tracks(classes: tuple[str, ...]) -> "TrackSource":
        from ..inference.track_source import TrackSource
        from ..utils.memory import keep_freed_memory

        for entry in directory.iterdir():
            if entry.is_dir() and entry.name.lower() in ("tracks", "track"):
                raise InputError(f"{entry}: if these are your tracks, name the directory tracks")
        keep_freed_memory()
        print(f"{directory} has no tracks/, so these are looked for: {', '.join(classes)}.")
        return TrackSource(classes, args.detector, args.rate or _DEFAULT_RATE, class_map)

    options = build_track_format(args), args.max_cut, class_map, find_tracks
    print(prepare_custom_labels(directory, args.output, *options))


def _prepare_action_genome(directory: Path, worker_count: int, sample: Path) -> None:
    from ..data.datasets.action_genome import PUBLISHED_COUNTS, load_action_genome
    from ..data.datasets.action_genome_frames import extract_frames
    from ..data.datasets.data_directory import SPLITS
    from ..data.datasets.summary import describe_dataset, format_text_table
    from ..structures import ACTION_GENOME
    from ..visualize.sample_sheet import write_sample_sheet

    if worker_count < 1:
        raise InputError(f"--workers must be at least 1, got {worker_count}")
    if sample.suffix.lower() not in (".jpg", ".jpeg"):
        raise InputError(f"--sample must end in .jpg or .jpeg, got {sample}")
    splits = {split: load_action_genome(directory, split) for split in SPLITS}
    official = {"train": splits["train"] + splits["val"], "test": splits["test"]}
    records = official["train"] + official["test"]
    results = extract_frames(records, directory / "videos", worker_count)

    rows: list[list[object]] = [["official split", "videos", "published", "frames", "published"]]
    for split, (videos, frames) in PUBLISHED_COUNTS.items():
        frame_count = sum(len(record["frame_files"]) for record in official[split])
        rows.append([split, len(official[split]), videos, frame_count, frames])
    print(f"{describe_dataset(splits, ACTION_GENOME)}\n\n{format_text_table(rows)}\n")
    written_count = sum(result.written_count for result in results)
    print(f"Wrote {written_count:,} new frames to {directory / 'frames'}")
    if complete := [record for record, result in zip(records, results) if not result.error]:
        write_sample_sheet(sample, complete)
        print(f"Look at {sample}: the boxes should sit on their objects")

    if errors := [result.error for result in results if result.error]:
        if not (directory / "videos").is_dir():
            raise InputError(
                f"{directory / 'videos'} is missing; put Charades' 480p videos there. Boxes-only "
                "models train without them"
            )
        print("", *errors, sep="\n")
        raise InputError(
            f"{directory / 'videos'}: {len(errors):,} of {len(records):,} videos are missing or "
            "invalid, as listed above; replace them and run this again to add their frames"
        )
