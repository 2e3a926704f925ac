"""Every key that td2_d2 adds to Detectron2's. Model and loss defaults are the TD²-Net paper's."""

from importlib import import_module

import torch
from fvcore.common.config import CfgNode

from ..utils.file_io import get_cache_directory
from ..utils.optional_dependencies import has_detectron2
from .migrations import CONFIG_VERSION
from .stage_settings import PipelineSettings


def create_base_config() -> CfgNode:
    """Return Detectron2's default config or, without Detectron2, the keys that prediction reads."""
    if has_detectron2():
        from detectron2.config import get_cfg

        return get_cfg()
    return CfgNode(
        {
            "MODEL": {
                "DEVICE": "cuda",
                "META_ARCHITECTURE": "",
                "WEIGHTS": "",
                "ROI_HEADS": {"NUM_CLASSES": 0},
            },
            "INPUT": {},
            "DATASETS": {"TRAIN": (), "TEST": ()},
            "SOLVER": {},
            "TEST": {"DETECTIONS_PER_IMAGE": 100},
            "OUTPUT_DIR": "./output",
        }
    )


def add_td2_config(cfg: CfgNode) -> None:
    """Add td2_d2's keys to a Detectron2 config, and register its models and datasets.

    Detectron2's keys keep their values, except that ``MODEL.DEVICE`` becomes ``cpu`` if there is no
    GPU. Packaged configs inherit td2_d2's values for them from ``base/defaults.yaml``.
    """
    import_module("..modeling", __package__)
    add_keys(cfg)
    if cfg.MODEL.DEVICE == "cuda" and not torch.cuda.is_available():
        cfg.MODEL.DEVICE = "cpu"


def add_keys(cfg: CfgNode) -> None:
    """Add td2_d2's keys to the result of ``create_base_config``."""
    create_node = type(cfg)  # merging requires all nodes to be of one class
    cfg.TD2_VERSION = CONFIG_VERSION  # the config schema's version; see migrations.py
    cfg.PIPELINE = create_node(PipelineSettings().to_config())

    model = cfg.MODEL
    model.TASK = "predcls"  # predcls, sgcls or sgdet
    model.APPEARANCE = True  # False selects the boxes-only model, which reads no images
    model.PRECISION = "auto"  # auto, float32 or bfloat16
    model.SINGLE_SUBJECT = False  # in sgcls and sgdet, exactly one subject in each frame
    model.DEMOTE_REPEATS = False  # with it, in sgcls, one box keeps a frame's most frequent class

    model.VOCABULARY = create_node()  # set from the dataset or the model directory
    model.VOCABULARY.OBJECTS = []
    model.VOCABULARY.SUBJECT = ""
    model.VOCABULARY.GROUPS = []
    model.THRESHOLDS = []  # one per predicate; set from the model directory

    model.ENCODER = create_node()
    model.ENCODER.NAME = ""  # "" is RCNNEncoder, or BoxEncoder if APPEARANCE is False
    model.ENCODER.SOURCE = "facebook/dinov2-small"  # FrameEncoder's hub or timm model
    model.ENCODER.SIZE = 448  # the longer side of its frames, in pixels
    model.ENCODER.PARTNERS = 1  # the people and objects that PairCropEncoder pairs each object with
    model.ENCODER.INT8 = False  # run a C4 backbone in int8 on a CPU without bfloat16

    model.DETECTOR = detector = create_node()
    detector.NAME = ""  # the detector for testing and prediction; "" is the model's detector
    # If negative, each of these four takes its value from the named detector's DetectorProfile.
    detector.MIN_SCORE = -1.0  # detections with a lower score are ignored
    detector.VIDEO_SIZE = -1  # the shorter side of a video's frames; 0 is the detector's default
    detector.KEY_FRAMES = -1  # detect on every n-th frame, and track the boxes in between
    detector.SURE_SCORE = -1.0  # a track is confirmed if it reaches this score...
    detector.SURE_FRAMES = 3  # ...in this many frames
    detector.WEAK_TRACKS = False  # also relate unconfirmed tracks, weighted by their scores
    detector.MIN_BOX_SCORE = 0.25  # the minimum score of input boxes, if none of them has an id
    detector.FROM_WEIGHTS = True  # MODEL.WEIGHTS sets the keys that describe its detector
    detector.LEGACY = False  # the pixel, anchor and resizing rules of faster_rcnn_ag.pth
    detector.DUPLICATE_IOU = 0.6  # a second NMS, among boxes with the same best class
    detector.SECOND_CHOICE = []  # classes whose boxes are duplicated with their second-best class
    detector.UNION_SIDE = 7  # the side length, in cells, of pooled union boxes
    detector.BATCH = 0  # frames per backbone pass; 0 selects a size for the device

    model.WORDS = open_vocabulary = create_node()
    open_vocabulary.MODEL = "google/siglip2-base-patch16-224"  # encodes unknown names
    open_vocabulary.OBJECTS = []  # --objects: additional classes to detect
    open_vocabulary.RELATIONS = []  # --relations: the predicates to report instead of the model's
    open_vocabulary.OWN_CLASSES = False  # also detect the model's classes that the detector lacks

    model.LINKING = create_node()
    model.LINKING.TRUST_IDS = False  # use the input ids as tracks, without linking
    model.LINKING.MIN_SCORE = 0.0  # minimum of Eq. 1, out of 2, for the model's internal tracks
    model.LINKING.ID_SCORE = 0.9  # the same minimum for the ids in the output
    model.LINKING.MAX_GAP = 5  # the maximum consecutive frames without a box in a track

    model.RELATION_HEAD = head = create_node()
    head.NAME = "TD2Head"  # or STTranHead, FrequencyHead, or a custom head
    head.GEOMETRY = False  # input features for box shape and pair layout
    head.MOTION = False  # input features for their motion along tracks
    head.TIMING = False  # input features for the start, end and frame spacing of tracks
    head.FROM_WORDS = False  # start from PairCropEncoder's zero-shot scores of the predicates
    head.OBJECT_WIDTH = 512  # of each object's features in a pair's input
    head.UNION_WIDTH = 512  # of the union features in a pair's input
    head.UNION_CHANNELS = 256  # of the convolutions over the union box
    head.CLASS_WIDTH = 200  # of each class embedding
    head.DROPOUT = 0.1

    model.DTRANS = dtrans = create_node()
    dtrans.WIDTH = 2048
    dtrans.HEADS = 8
    dtrans.HIDDEN = 1024
    dtrans.TEMPORAL_LAYERS = 3  # 0 here and in SPATIAL_LAYERS disables D-Trans
    dtrans.SPATIAL_LAYERS = 3
    dtrans.LINKING = True  # False makes every object of nearby frames a candidate
    dtrans.RADIUS = 4  # without linking, the radius of nearby frames, in frames of the clip
    dtrans.TOP_K = 8  # 0 disables the selector
    dtrans.SELECTOR_WIDTH = 512
    dtrans.UNIFORM_DRAWS = False  # sample the K neighbors uniformly, without learned scores
    dtrans.STRAIGHT_THROUGH = True  # False trains on the selector's soft weights

    model.RTRANS = rtrans = create_node()
    rtrans.KIND = "rtrans"  # or sttran, for STTran's transformer
    rtrans.WIDTH = 0  # an MLP maps the concatenated input to this width; 0 disables the MLP
    rtrans.HEADS = 8
    rtrans.HIDDEN = 2048
    rtrans.TEMPORAL_LAYERS = 3
    rtrans.SPATIAL_LAYERS = 3

    model.LOSS = loss = create_node()
    loss.NAME = "ar"  # ar, bce, focal or mlm
    loss.GAMMA_POSITIVE = 0.0
    loss.GAMMA_NEGATIVE = 4.0
    loss.MARGIN = 0.05
    loss.FOCUS_GRADIENT = False  # whether AR-Loss's focusing factor carries a gradient
    loss.FOCAL_GAMMA = 2.0
    loss.WEIGHTS = "relative"  # of AR-Loss: paper (Eq. 7), relative (for data of any size) or none
    loss.BETA = 0.99999  # for paper weights
    loss.SCALE = 10_000.0  # for paper weights
    loss.SATURATION = 0.08  # for relative weights: the fraction from which a predicate is frequent
    loss.POWER = 1.0  # for relative weights: their exponent; below 1 flattens them
    loss.EXCLUSIVE_SOFTMAX = True  # cross-entropy for exclusive groups
    loss.EXCLUSIVE_WEIGHTS = "relative"  # of its weighted mean; "shared" multiplies by WEIGHTS
    loss.UNRELATED_PAIRS = True  # pairs with no relation are negatives; False for sparse labels

    # The frame rate in which all lengths in frames are measured, independent of a video's rate.
    # A negative value selects the rate of the training videos; 0 uses each video's frame numbers.
    cfg.INPUT.FPS = -1.0
    cfg.INPUT.WINDOW = 128  # the maximum frames in a clip; longer videos are split
    cfg.INPUT.FRAME_STEP = 1  # a clip's frame stride; 2 makes clips of even and of odd frames
    cfg.INPUT.BOX_JITTER = 0.0  # training noise on each corner, as a fraction of the box's side
    cfg.INPUT.TRACK_JITTER = 0.0  # the same noise, sampled once per track
    cfg.INPUT.MIRROR = False  # in training, mirror half the clips; not if an encoder reads pixels
    cfg.INPUT.DETECTOR_FRAME_STEP = 1  # a detector trains on every n-th labeled frame

    cfg.DATASETS.VAL = ()  # selects the best epoch; if empty, training videos are held out
    cfg.DATASETS.HOLD_OUT = 0.1  # the fraction of training videos that is held out

    cfg.SOLVER.EPOCHS = 10  # training ends after these or after MAX_ITER steps; 0 is no limit
    cfg.SOLVER.OPTIMIZER = "adamw"  # or sgd
    cfg.SOLVER.MAX_GRAD_NORM = 5.0  # over the whole model; 0 is no limit
    cfg.SOLVER.AVERAGE = 0.0  # save a moving average over this fraction of the steps so far
    cfg.SOLVER.PLATEAU = ""  # a validation metric; the learning rate halves when it plateaus

    cfg.TEST.TASK = ""  # "" is MODEL.TASK
    cfg.TEST.PROTOCOLS = ["frames"]  # any of frames, videos, events and tags
    cfg.TEST.BEST_BY = "with_constraint/F@20"  # the validation metric that selects the epoch
    cfg.TEST.TAU = 0.0  # scores are divided by prior ** TAU
    cfg.TEST.BIASES = False  # also report recall on the relations that contradict each bias
    cfg.TEST.PRECISION_WEIGHT = 1.0  # relative to recall, for fitting thresholds; 1 is F1
    cfg.TEST.STEADY = 0  # the radius, in frames, of the score average along a track
    cfg.TEST.RATE = 0.0  # frames per second that `predict` samples; 0 samples as in training

    cfg.TEST.SPANS = spans = create_node()  # how scores become spans, in tests and in `predict`
    spans.PREDICATES = []  # the predicates to report; empty selects all
    spans.THRESHOLD = -1.0  # a negative value selects the model's fitted thresholds
    spans.SMOOTH = 0  # the radius, in frames, of the score average before thresholding
    spans.HYSTERESIS = 0.0  # a span continues while scores stay above THRESHOLD * (1 - this)
    spans.MAX_GAP = 0  # gaps of up to this many frames are bridged
    spans.MIN_LENGTH = 1  # shorter spans are dropped
    spans.REACH = 0  # if set, frame f represents the segment [f - REACH, f + REACH)
    spans.TOP_K = 0  # keep a pair's k best predicates in each frame; 0 keeps all
    spans.MAX_SPANS = 0  # keep this many of a video's best spans; 0 keeps all

    cfg.CACHE = create_node()
    cfg.CACHE.ENABLED = True
    cfg.CACHE.DIR = str(get_cache_directory())  # td2_d2 in $XDG_CACHE_HOME, or else in ~/.cache
    cfg.CACHE.COMPACT = False  # union features in 8 bits

    cfg.META = meta = create_node()
    meta.ENABLED = False
    meta.ALPHA = 0.05  # the size of the inner step; 0 trains on the same sets without it
    meta.FIRST_ORDER = False  # detach the inner gradient
    meta.SCHEDULE = "dense"  # each step uses every query set; "sparse" uses each once per epoch
    meta.QUERY_WEIGHT = 1.0  # of each query set's loss
    meta.SUPPORT = 0.6  # the support set's fraction of the training videos
    meta.SETS = "pairs"  # the unit that query sets are sampled in: pairs or videos
    meta.QUERY = 0.0  # each query set's fraction of the videos; 0 is 0.02, at most 0.15 in total
    meta.QUERY_PAIRS = 0.2  # each query set's fraction of the pairs outside the support set
    meta.STRATEGY = "farthest"  # farthest, uniform or random
    meta.BIAS_TYPES = []  # empty selects all applicable types
