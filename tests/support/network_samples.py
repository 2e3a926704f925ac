"""Tiny networks with random weights, saved in the Hugging Face format."""

import pytest
import torch

TINY_SIZES = {"hidden_size": 12, "num_hidden_layers": 1, "num_attention_heads": 2, "patch_size": 8}


def save_tiny_encoder(architecture, seed=0):
    """Save a tiny image model in the working directory, and return its ``FrameEncoder`` settings.

    Args:
        architecture: "dinov2", "vit", "resnet" or a timm test model. It also names the directory.
        seed: the seed of the weights.
    """
    hub = pytest.importorskip("transformers")
    torch.manual_seed(seed)
    if architecture.startswith("test_"):  # timm's test models
        config = hub.TimmWrapperConfig(architecture=architecture)
        net = hub.TimmWrapperModel(config)
        net.config.pretrained_cfg = net.timm_model.pretrained_cfg
    else:
        configs = {
            "dinov2": hub.Dinov2Config(**TINY_SIZES),
            "vit": hub.ViTConfig(**TINY_SIZES, intermediate_size=8),
            "resnet": hub.ResNetConfig(embedding_size=4, hidden_sizes=[8, 12], depths=[1, 1]),
        }
        net = hub.AutoModel.from_config(configs[architecture])
        hub.ViTImageProcessor().save_pretrained(architecture)
    net.save_pretrained(architecture)
    return {
        "MODEL.APPEARANCE": True,
        "MODEL.ENCODER.NAME": "FrameEncoder",
        "MODEL.ENCODER.SOURCE": architecture,
        "MODEL.ENCODER.SIZE": 96,
        "MODEL.DETECTOR.UNION_SIDE": 2,
    }


def save_tiny_detr(directory):
    hub = pytest.importorskip("transformers")
    torch.manual_seed(0)
    backbone = hub.ResNetConfig(embedding_size=4, hidden_sizes=[8, 8], depths=[1, 1])
    sizes = {
        f"{component}_{key}": 2
        for component in ("encoder", "decoder")
        for key in ("layers", "ffn_dim")
    }
    names = {0: "person", 1: "sofa"}
    net = hub.DetrForObjectDetection(
        hub.DetrConfig(backbone_config=backbone, d_model=16, num_queries=4, id2label=names, **sizes)
    ).eval()
    for name, value in net.state_dict().items():
        if "normalization" in name or name.startswith("bbox_predictor"):
            value.add_(torch.rand_like(value) / 2 - ("bbox" in name) / 4)
    processor = hub.DetrImageProcessor(size={"shortest_edge": 60, "longest_edge": 80})
    net.save_pretrained(directory)
    processor.save_pretrained(directory)
    return processor, net


def save_tiny_siglip(directory):
    hub, tokenizers = pytest.importorskip("transformers"), pytest.importorskip("tokenizers")
    torch.manual_seed(0)
    sizes = TINY_SIZES | {"intermediate_size": 8}
    config = hub.SiglipConfig(text_config=sizes, vision_config=sizes | {"image_size": 16})
    hub.SiglipModel(config).save_pretrained(directory)
    tokenizer = tokenizers.Tokenizer(tokenizers.models.WordLevel({"?": 0, "a cup": 1}, "?"))
    hub.SiglipProcessor(
        hub.SiglipImageProcessor(size={"height": 16, "width": 16}),
        hub.PreTrainedTokenizerFast(tokenizer_object=tokenizer, pad_token="?"),
    ).save_pretrained(directory)
