"""Each private API, compared with a public equivalent."""

import ast
import os
import re
from pathlib import Path

import detectron2
import pytest
import torch
from doc_samples import ROOT

from td2_d2.modeling.precision import has_onednn
from td2_d2.utils import private_apis


def test_other_modules_use_no_private_apis():
    defined, used = set(), {}
    for path in (ROOT / "td2_d2").rglob("*.py"):
        for node in ast.walk(ast.parse(path.read_text("utf-8"))):
            if isinstance(node, ast.FunctionDef):
                defined.add(node.name)
            if path.name == "private_apis.py":
                continue
            if isinstance(node, ast.Attribute) and ast.unparse(node.value) != "self":
                used[node.attr] = path.name
            elif isinstance(node, ast.ImportFrom) and not node.level:
                names = *node.module.split("."), *(alias.name for alias in node.names)
                used |= dict.fromkeys(names, path.name)
    assert not {n: file for n, file in used.items() if re.match("_[^_]", n) and n not in defined}


@pytest.mark.skipif(not os.access("/proc/cpuinfo", os.R_OK), reason="needs Linux")
def test_has_cpu_bfloat16_matches_cpuinfo():
    flags = (ROOT / "/proc/cpuinfo").read_text()
    assert private_apis.has_cpu_bfloat16() == ("avx512_bf16" in flags)


def test_lerp_all_and_map_leaves_transform_every_tensor():
    tensors, targets = [torch.zeros(2), torch.ones(3)], [torch.ones(2), torch.full((3,), 5.0)]
    private_apis.lerp_all_(tensors, targets, 0.25)
    assert [tensor.tolist() for tensor in tensors] == [[0.25] * 2, [2.0] * 3]
    nested = {"a": [torch.tensor(1), "text"], "b": (torch.tensor(2),)}
    assert private_apis.map_leaves(torch.Tensor, int, nested) == {"a": [1, "text"], "b": (2,)}


@torch.no_grad()
def test_weights_version_changes_on_load_edit_and_move_only():
    net = torch.nn.Sequential(torch.nn.Linear(2, 2), torch.nn.BatchNorm1d(2)).eval()
    versions = [private_apis.get_weights_version(net)]
    net(torch.ones(1, 2))
    assert private_apis.get_weights_version(net) == versions[0]
    for change in (
        lambda: net.load_state_dict(net.state_dict()),
        net[1].running_var.zero_,
        net.double,
    ):
        change()
        versions.append(private_apis.get_weights_version(net))
        assert versions[-1] not in versions[:-1]


@pytest.mark.skipif(not torch.backends.mkldnn.is_available(), reason="needs oneDNN")
@torch.no_grad()
def test_fused_convolution_matches_unfused_operations():
    conv = torch.nn.Conv2d(4, 4, 3, padding=1).to(memory_format=torch.channels_last)
    maps, shortcut = (torch.randn(2, 4, 9, 7).to(memory_format=torch.channels_last) for _ in "ab")
    fused = private_apis.FusedConvolution(conv)
    torch.testing.assert_close(fused(maps), conv(maps))
    torch.testing.assert_close(fused(maps, "relu"), conv(maps).relu())
    torch.testing.assert_close(
        fused.add_to_shortcut(shortcut.clone(), maps), (shortcut + conv(maps)).relu()
    )


@pytest.mark.skipif(not has_onednn(torch.device("cpu")), reason="needs an x86 CPU")
@pytest.mark.parametrize(("side", "stride"), [(1, 1), (1, 2), (3, 1), (3, 2)])
@pytest.mark.parametrize("extreme", [False, True], ids=["random", "largest sums"])
@torch.no_grad()
def test_int8_convolution_matches_float32_without_overflow(side, stride, extreme):
    torch.manual_seed(0)
    conv = torch.nn.Conv2d(32, 16, side, stride, side // 2)
    inputs = torch.randint(256, (1, 32, 9, 7), dtype=torch.uint8)
    if extreme:
        inputs.fill_(255)
        conv.weight.copy_(torch.linspace(-1, 1, 16).view(-1, 1, 1, 1))
    inputs = inputs.to(memory_format=torch.channels_last)
    expected = conv(inputs * 0.01)
    scale = expected.abs().max().item() / 120
    ranges = [
        private_apis.Int8Range(*parameters)
        for parameters in ((0.01, 0), (scale, 128), (2 * scale, 0))
    ]
    signed = private_apis.Int8Convolution(conv, ranges[0], ranges[1])(inputs)
    torch.testing.assert_close((signed - 128.0) * scale, expected, atol=3 * scale, rtol=0)
    after_relu = private_apis.Int8Convolution(conv, ranges[0], ranges[2])
    for actual, multiplier in (
        (after_relu(inputs, "relu"), 1),
        (after_relu.add_to_shortcut(signed, ranges[1], inputs), 2),
    ):
        torch.testing.assert_close(
            actual * 2.0 * scale, multiplier * expected.relu(), atol=6 * scale, rtol=0
        )


def test_zoo_urls_match_detectron2():
    model_zoo = pytest.importorskip("detectron2.model_zoo", reason="needs pkg_resources")
    urls = private_apis.read_zoo_urls(Path(detectron2.__file__).parent / "model_zoo")
    assert "COCO-Detection/faster_rcnn_R_50_FPN_3x" in urls
    assert urls == {name: model_zoo.get_checkpoint_url(name) for name in urls}
