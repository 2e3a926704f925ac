"""The classes of a video's objects, where they differ from those of the model."""

from dataclasses import dataclass, replace

import numpy as np

from .graph import VideoSceneGraph


@dataclass
class ProxyClasses:
    """For each class that results show, the model's class that stands in for it.

    Attributes:
        model_classes: the names of the model's vocabulary.
        names: the names that results show. They can be appended to while a video is processed.
        proxy_labels: (names,) indices into ``model_classes``.
    """

    model_classes: tuple[str, ...]
    names: tuple[str, ...]
    proxy_labels: np.ndarray

    def add_class(self, name: str, proxy_label: int) -> int:
        """Append a class and return its index in ``names``.

        Args:
            name: the name that results show.
            proxy_label: the index of the model's class.
        """
        self.names += (name,)
        self.proxy_labels = np.append(self.proxy_labels, proxy_label)
        return len(self.names) - 1

    def to_model_classes(self, graph: VideoSceneGraph) -> VideoSceneGraph:
        """Return the graph with each object's class replaced by its proxy."""
        labels = self.proxy_labels[graph.object_label]
        return replace(graph, labels=self.model_classes, object_label=labels)
