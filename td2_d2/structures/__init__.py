"""Typed data structures. ``clip`` imports torch, so it is not re-exported here."""

from .action_genome import ACTION_GENOME
from .boxes import (
    compute_box_area,
    compute_box_intersection,
    compute_box_iou,
    compute_union_box,
    jitter_boxes,
    mirror_boxes,
)
from .columns import Columns, take_rows
from .frame_batch import FrameBatch
from .graph import SpanJoining, VideoSceneGraph
from .indexing import (
    compute_index_in_run,
    find_first_true,
    find_run_starts,
    join_on_keys,
    renumber_rows,
    split_into_chunks,
)
from .record import VideoRecord, build_frame_mask, build_task_input, cut_clip, get_labeled_graph
from .spans.merging import RelationSpan, SpanMerger, list_spans
from .spans.selection import (
    SpanSelector,
    SpanSettings,
    find_spans,
    select_span_relations,
)
from .spans.weighting import ObjectWeighting
from .statistics import LabelStatistics, compute_tau_factors, find_candidate_pairs
from .tags import get_pair_tags, get_relation_triplets, get_tag_indices, has_labels
from .timeline import Timeline, compute_median_gap, to_ticks
from .tracks import (
    ClassVotes,
    apply_last_classes,
    attach_track_steps,
    has_reused_ids,
    smooth_scores,
    unify_classes_by_id,
    unify_classes_by_track,
)
from .trajectories import TrackedRelations, Triplet
from .vocabulary import (
    PredicateGroup,
    Vocabulary,
    deduplicate_names,
    find_name_indices,
    normalize_name,
)
