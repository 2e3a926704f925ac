"""Synthetic videos of colored rectangles, a stub detector and a ``td2 predict`` runner."""

import cv2
import numpy as np
import torch

from td2_d2.cli.main import main
from td2_d2.io.video.writer import open_video_writer

PERSON_BOX, PHONE_BOX = [20, 10, 70, 110], [26, 18, 36, 34]  # the phone box is at ear height
CLIP_SIZE = 160, 120


def draw_sample_frame(person=PERSON_BOX, phone=PHONE_BOX):
    """Return a black BGR image with two filled boxes.

    Args:
        person, phone: The (x1, y1, x2, y2) boxes to fill with blue and red.
    """
    image = np.zeros((*CLIP_SIZE[::-1], 3), np.uint8)
    for (x1, y1, x2, y2), channel in ((person, 0), (phone, 2)):
        image[y1:y2, x1:x2, channel] = 255
    return image


def write_clip(path, times=None, frames=20):
    """Write a static 10 fps video and return `path`.

    Args:
        path: Output video file.
        times: Timestamp of each frame in seconds, or None for a constant frame rate.
        frames: Number of frames when `times` is None.
    """
    with open_video_writer(path, 10) as writer:
        for time in [None] * frames if times is None else times:
            writer.write(draw_sample_frame(), time)
    return path


class ColorDetector:
    """Stub detector that labels the blue region `pedestrian` and the red one `mobile phone`."""

    classes = ("pedestrian", "gadget", "mobile phone")

    def __call__(self, images):
        detections = []
        for image in images:
            boxes = torch.tensor([cv2.boundingRect(np.uint8(image[..., c] > 128)) for c in (0, 2)])
            boxes[:, 2:] += boxes[:, :2]
            detections.append((boxes.float(), torch.ones(2), torch.tensor([0, 2])))
        return detections


def detect_colors(image):
    """Return the stub detector's (boxes, scores, names), as a function detector does."""
    ((boxes, scores, _),) = ColorDetector()([image])
    keep = boxes[:, 2] > boxes[:, 0]
    return boxes[keep], scores[keep], np.array(["person", "cell phone"])[keep.numpy()].tolist()


def run_predict_command(*arguments):
    """Run ``td2 predict`` with `arguments` and return its exit status."""
    return main(["predict", *map(str, arguments)])


def get_label_triplets(graph):
    """Return the set of (subject, predicate, object) names in `graph`."""
    pair_labels = graph.object_label[[graph.relation_subject, graph.relation_object]]
    return {
        (graph.labels[subject], graph.predicates[predicate], graph.labels[target])
        for subject, target, predicate in zip(*pair_labels, graph.relation_predicate)
    }
